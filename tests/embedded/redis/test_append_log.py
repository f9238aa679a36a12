import pytest

from stepwell import UnavailableError
from stepwell.embedded.control import shut_down_all

COMMAND = b"*3\r\n$3\r\nSET\r\n$3\r\nkey\r\n$4\r\ntorn\r\n"
# A stored value may itself look like commands.
VALUE = b"\r\n" + COMMAND + b"and more"


@pytest.fixture
def log(attach, home):
    service, connection = attach()
    connection.mset({"first": "1"})
    connection.set("key", VALUE)
    service.detach()
    shut_down_all(home)
    [log] = home.glob("redis/appendonlydir/*.incr.aof")
    return log


@pytest.mark.parametrize(
    "tail",
    [
        b"",
        COMMAND[:-3],
        b"*1\r\n$5\r\nMULTI\r\n" + COMMAND,
        bytes(4096),
        COMMAND[:20] + bytes(4096),
        b"\xff noise\r\n",
    ],
    ids=["sound", "short", "open transaction", "zeros", "short then zeros", "noise"],
)
def test_torn_end_blocks_no_start_and_loses_no_acknowledged_write(attach, log, tail):
    log.write_bytes(log.read_bytes() + tail)
    assert attach()[1].get("key") == VALUE


@pytest.mark.parametrize("tail", [b"", bytes(100)])
def test_damage_in_the_middle_is_refused_and_nothing_is_cut(attach, log, tail):
    damaged = log.read_bytes().replace(b"$4\r\nMSET", b"!4\r\nMSET") + tail
    log.write_bytes(damaged)
    with pytest.raises(UnavailableError, match="check-aof"):
        attach()
    assert log.read_bytes() == damaged
