from stepwell.embedded.control import shut_down_all
from stepwell.embedded.purges import PurgeRequests
from tests.support.files import files_holding
from tests.support.programs import wait_until


def delete_a_secret(data, home):
    data.mset({"secret": "erased by request", "other": "must stay"})
    data.save()
    data.delete("secret")
    (home / "redis/torn-end").write_text("erased by request")
    assert len(files_holding(home, "erased by request")) == 3
    PurgeRequests(home / "redis").add()


def test_redis_is_purged_while_it_serves(attach, home):
    _, data = attach()
    process = data.info()["process_id"]
    delete_a_secret(data, home)
    wait_until(lambda: not PurgeRequests(home / "redis").pending(), "the purge")
    assert not files_holding(home, "erased by request") and files_holding(home, "must stay")
    assert data.info()["process_id"] == process


def test_redis_is_purged_before_it_stops(attach, home):
    delete_a_secret(attach()[1], home)
    shut_down_all(home)
    assert not files_holding(home, "erased by request")
    assert attach()[1].get("other") == b"must stay"
