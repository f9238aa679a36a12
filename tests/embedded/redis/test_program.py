import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from stepwell import UnavailableError
from stepwell.embedded.control import shut_down_all
from stepwell.embedded.redis.program import find_redis
from tests.support.programs import require_program, wait_until


@pytest.fixture
def only_on_path(tmp_path, monkeypatch):
    def only_on_path(**programs):
        folder = tmp_path / "bin"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for name, program in programs.items():
            (folder / f"{name}-server").symlink_to(program)
        monkeypatch.setenv("PATH", str(folder))

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return only_on_path


def test_redis_that_is_too_old_is_passed_over(only_on_path, tmp_path):
    old = tmp_path / "old"
    old.write_text("#!/bin/sh\necho Redis server v=6.2.14")
    old.chmod(0o700)
    only_on_path(redis=old, valkey=require_program("valkey-server"))
    assert Path(find_redis()).name == "valkey-server"


def test_data_written_by_valkey_opens_in_redis(only_on_path, attach, home):
    valkey, redis = require_program("valkey-server"), require_program("redis-server")
    only_on_path(valkey=valkey)
    service, connection = attach()
    assert "valkey_version" in connection.info()
    connection.xadd("stream", {"a": 1})
    connection.xgroup_create("stream", "group", 0)
    connection.xreadgroup("group", "reader", {"stream": ">"})
    connection.bgrewriteaof()
    wait_until(lambda: not connection.info()["aof_rewrite_in_progress"], "the rewrite")
    service.detach()
    shut_down_all(home)
    only_on_path(redis=redis)
    assert attach()[1].xpending("stream", "group")["pending"] == 1


def test_first_starts_at_once_share_one_fetch_even_after_a_broken_one(only_on_path, tmp_path):
    half = tmp_path / "cache/stepwell/redis/bin/redis-server"
    half.parent.mkdir(parents=True)
    half.write_text("half a download")
    only_on_path()
    with ThreadPoolExecutor() as pool:
        [program] = set(pool.map(lambda _: find_redis(), range(3)))
    assert program == str(half)
    assert b"v=8." in subprocess.run([program, "--version"], capture_output=True).stdout


def test_fetch_that_fails_says_what_to_do_instead(only_on_path, tmp_path):
    only_on_path()
    (tmp_path / "cache").write_text("not a folder")
    with pytest.raises(UnavailableError, match="Install redis-server, or set STEPWELL_REDIS_URL"):
        find_redis()
