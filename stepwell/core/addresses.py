"""Which IP addresses are on the public internet."""

import ipaddress

IPAddress = ipaddress.IPv4Address | ipaddress.IPv6Address

_GLOBAL_UNICAST = ipaddress.IPv6Network("2000::/3")
_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")
# Older Pythons take most of the first for public. The second is a cloud's own agent.
_NEVER_PUBLIC = [ipaddress.IPv4Network(each) for each in ("192.0.0.0/24", "168.63.129.16/32")]


def is_public(address: IPAddress) -> bool:
    address = unwrapped(address)
    if isinstance(address, ipaddress.IPv6Address):
        return address in _GLOBAL_UNICAST and address.is_global
    is_special = address.is_multicast or any(address in network for network in _NEVER_PUBLIC)
    return address.is_global and not is_special


def is_spelt_by(address: IPAddress, host: str) -> bool:
    """Whether `host` means this address whatever DNS says: it is the address, or `localhost`."""
    address = unwrapped(address)
    try:
        return address == unwrapped(ipaddress.ip_address(host))
    except ValueError:
        return host == "localhost" and address.is_loopback


def unwrapped(address: IPAddress) -> IPAddress:
    """The IPv4 address that an IPv6 one leads to, if it does."""
    if isinstance(address, ipaddress.IPv4Address):
        return address
    if address in _NAT64:
        return ipaddress.IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address
