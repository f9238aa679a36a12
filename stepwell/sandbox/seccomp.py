"""The system calls that lead past a sandbox's namespaces or limits, as a filter for the kernel."""

import errno
import socket
import struct

# For each machine: its AUDIT_ARCH, the number of `socket`, and its column in `_REFUSED`.
MACHINES = {"x86_64": (0xC000003E, 41, 0), "aarch64": (0xC00000B7, 198, 1)}

# Each error is the one of a system without that feature, which programs know how to do without.
_REFUSED = {
    # The worker's keyring is inherited.
    "add_key": (248, 217, errno.ENOSYS),
    "request_key": (249, 218, errno.ENOSYS),
    "keyctl": (250, 219, errno.ENOSYS),
    # Memory that belongs to no process, and so would not be counted.
    "shmget": (29, 194, errno.ENOSYS),
    "msgget": (68, 186, errno.ENOSYS),
    # It fills a disk between two measurements.
    "fallocate": (285, 47, errno.EOPNOTSUPP),
    # Its operations would pass this filter unseen.
    "io_uring_setup": (425, 425, errno.ENOSYS),
}
# A network namespace does not confine every family: AF_VSOCK reaches a virtual machine's host.
_AF_NETLINK = 16
_FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, _AF_NETLINK)

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16  # Offsets in `struct seccomp_data`.
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000
_X32 = 0x40000000


def compiled(machine: str) -> bytes:
    """Classic BPF. An instruction is its code, what to skip if true and if false, and a value."""
    architecture, socket_call, column = MACHINES[machine]
    # A call by another convention, such as a 32-bit one, has other numbers.
    program = [
        (_LOAD, 0, 0, _ARCHITECTURE),
        (_IF_EQUAL, 1, 0, architecture),
        (_RETURN, 0, 0, _FAIL | errno.ENOSYS),
        (_LOAD, 0, 0, _NUMBER),
        (_IF_AT_LEAST, 0, 1, _X32),
        (_RETURN, 0, 0, _FAIL | errno.ENOSYS),
    ]
    for *numbers, error in _REFUSED.values():
        program += [(_IF_EQUAL, 0, 1, numbers[column]), (_RETURN, 0, 0, _FAIL | error)]
    program += [(_IF_EQUAL, 1, 0, socket_call), (_RETURN, 0, 0, _ALLOW)]
    program += [(_LOAD, 0, 0, _FIRST_ARGUMENT)]
    for family in _FAMILIES:
        program += [(_IF_EQUAL, 0, 1, family), (_RETURN, 0, 0, _ALLOW)]
    program += [(_RETURN, 0, 0, _FAIL | errno.EAFNOSUPPORT)]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)
