import json
import os
import shutil
import signal
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import redis

from stepwell import InvalidInputError, UnavailableError
from stepwell.config.settings import Settings
from stepwell.embedded.control import shut_down_all, stopped
from stepwell.embedded.home import _private_folder
from stepwell.embedded.service import LocalService
from tests.support.processes import is_alive, parent_of
from tests.support.programs import wait_until

CLIENT = """
import sys
from stepwell.config.settings import Settings
from stepwell.embedded.redis.server import redis_service
service = redis_service(Settings(home=sys.argv[1], idle_seconds=sys.argv[2]))
print("waiting", flush=True)
sys.stdin.readline()
print(service.attach(), flush=True)
sys.stdin.readline()
"""
LISTENER = """
import json, os, socket, sys, time
with open(sys.argv[2], "w") as file:
    json.dump(dict(os.environ), file)
listener = socket.socket(socket.AF_UNIX)
listener.bind(sys.argv[1])
listener.listen()
time.sleep(60)
"""


def start_clients(home, count=1, idle_seconds=60):
    command = [sys.executable, "-c", CLIENT, str(home), str(idle_seconds)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    clients = [subprocess.Popen(command, text=True, **pipes) for _ in range(count)]
    for client in clients:
        client.stdout.readline()
    for client in clients:
        print(file=client.stdin, flush=True)
    return clients


def connection_of(client):
    return redis.Redis(unix_socket_path=client.stdout.readline().strip(), retry=None, protocol=2)


def pid_of(connection):
    with suppress(redis.ConnectionError):
        return connection.info("server")["process_id"]


def python(code, *arguments):
    return lambda socket: [sys.executable, "-c", code, str(socket), *arguments]


def test_commands_that_start_at_once_share_one_service_and_it_holds_none_of_their_pipes(home):
    clients = start_clients(home, count=5)
    pids = {pid_of(connection_of(client)) for client in clients}
    for client in clients:
        assert client.communicate(timeout=30) == ("", "")
    [pid] = pids
    assert is_alive(pid)
    assert (home / "services/redis.log").read_text().count("Redis is starting") == 1
    assert shut_down_all(home) == ["redis"]


def test_embedded_redis_is_durable_and_private(attach, home):
    _, connection = attach()
    wanted = {"appendonly": "yes", "appendfsync": "always", "maxmemory-policy": "noeviction"}
    assert connection.config_get(*wanted, "port") == {**wanted, "port": "0"}
    assert stat.S_IMODE(home.stat().st_mode) == 0o700
    assert (home / ".gitignore").read_text() == "*\n"


def test_folder_that_holds_other_things_is_neither_locked_up_nor_hidden_from_git(attach, home):
    home.mkdir()
    home.chmod(0o755)
    (home / "notes.md").touch()
    attach()
    assert stat.S_IMODE(home.stat().st_mode) == 0o755
    assert not (home / ".gitignore").exists()
    assert {stat.S_IMODE((home / x).stat().st_mode) for x in ("redis", "services")} == {0o700}


@pytest.mark.parametrize("name", ["deep/" * 40, "my 'odd' \"home\" #1?%20 é"])
def test_any_home_gives_a_socket_that_fits_in_a_url(attach, home, name):
    service, _ = attach(home=home / name)
    assert redis.Redis.from_url(f"unix://{service.attach()}").set("key", 1)
    assert (home / name / "redis").is_dir()


def test_link_to_a_deep_home_comes_back_after_tmp_was_cleaned(attach, home):
    socket = attach(home=home / ("deep" * 30))[0].attach()
    socket.parent.unlink()
    wait_until(socket.exists, "the link")


def test_shared_folder_that_others_can_write_to_is_not_used_for_sockets(tmp_path):
    usual = _private_folder(tmp_path)
    assert _private_folder(tmp_path) == usual
    usual.chmod(0o777)
    instead = _private_folder(tmp_path)
    assert instead != usual
    assert stat.S_IMODE(instead.stat().st_mode) == 0o700


def test_home_that_is_a_file_is_refused(attach, home):
    with pytest.raises(InvalidInputError, match="STEPWELL_HOME"):
        home.touch()
        attach()


def test_service_outlasts_the_idle_time_while_it_has_a_client_and_ends_when_that_is_killed(home):
    [client] = start_clients(home, idle_seconds=0.2)
    pid = pid_of(connection_of(client))
    time.sleep(0.8)
    assert is_alive(pid)
    client.kill()
    client.communicate()
    wait_until(lambda: not is_alive(pid), "Redis to end")


def test_client_that_arrives_as_the_service_ends_gets_one_that_works(attach):
    for turn in range(12):
        service, connection = attach(idle_seconds=0.01)
        assert connection.incr("turns") == turn + 1
        service.detach()
        time.sleep(turn * 0.015)


@pytest.mark.parametrize("victims", ["service", "keeper", "keeper and lifeline"])
def test_killed_service_comes_back_with_its_data_while_a_client_is_attached(attach, victims):
    _, connection = attach()
    connection.set("key", "kept")
    pid = pid_of(connection)
    keeper, lifeline = parent_of(pid), os.getpgid(pid)
    for victim in {"service": [pid], "keeper": [keeper]}.get(victims, [lifeline, keeper]):
        os.kill(victim, signal.SIGKILL)
    wait_until(lambda: pid_of(connection) not in (None, pid), "another Redis")
    wait_until(lambda: not connection.info()["loading"], "the data")
    assert connection.get("key") == b"kept"
    assert not is_alive(pid)


def test_service_does_not_outlive_a_killed_keeper(attach):
    service, connection = attach()
    pid = pid_of(connection)
    service.detach()
    os.kill(parent_of(pid), signal.SIGKILL)
    wait_until(lambda: not is_alive(pid), "Redis to end")


def test_deleting_the_home_ends_the_service_and_a_new_home_starts_empty(attach, home):
    service, connection = attach()
    connection.set("key", "old")
    pid = pid_of(connection)
    shutil.rmtree(home)
    service.attach()
    wait_until(lambda: not is_alive(pid), "Redis to end")
    assert connection.get("key") is None


def test_service_that_was_shut_down_stays_down_until_somebody_attaches(attach, home):
    service, connection = attach()
    connection.set("key", "kept")
    assert shut_down_all(home) == ["redis"]
    time.sleep(0.5)
    assert pid_of(connection) is None
    assert shut_down_all(home) == []
    service.attach()
    assert connection.get("key") == b"kept"


def test_shutting_down_signals_no_process_that_a_stale_file_names(attach, home):
    attach()[0].detach()
    shut_down_all(home)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as bystander:
        (home / "services/redis.group").write_text(str(bystander.pid))
        shut_down_all(home)
        attach()
    assert bystander.returncode == 0


def test_copy_of_a_home_in_use_has_a_service_of_its_own(attach, home, tmp_path):
    _, original = attach()
    shutil.copytree(home, tmp_path / "copy", ignore=shutil.ignore_patterns("*.sock"))
    _, copy = attach(home=tmp_path / "copy")
    assert pid_of(copy) != pid_of(original)
    shut_down_all(tmp_path / "copy")
    assert original.ping()


def test_service_that_is_kept_stopped_makes_newcomers_wait_and_then_comes_back(attach, home):
    _, connection = attach()
    with ThreadPoolExecutor() as pool:
        with stopped(home, "redis") as was_running:
            newcomer = pool.submit(attach)
            time.sleep(0.3)
            assert (was_running, pid_of(connection), newcomer.done()) == (True, None, False)
        assert newcomer.result()[1].ping()


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (python("raise SystemExit('the model is missing')"), "the model is missing"),
        (python("pass"), "status 0"),
        (python("import os; os.kill(os.getpid(), 9)"), "killed"),
        (lambda _: ["/no/such/program"], "/no/such/program"),
    ],
)
def test_service_that_cannot_start_gives_the_cause_to_every_client(home, command, cause):
    services = [LocalService(Settings(home=home), "odd", command) for _ in range(2)]
    with ThreadPoolExecutor() as pool:
        errors = [start.exception() for start in [pool.submit(x.attach) for x in services]]
    assert [type(error) for error in errors] == [UnavailableError] * 2
    assert all(cause in str(error) for error in errors)


def test_detaching_ends_the_wait_for_a_slow_start(home):
    service = LocalService(Settings(home=home), "slow", python("import time; time.sleep(60)"))
    with ThreadPoolExecutor() as pool:
        start = pool.submit(service.attach)
        wait_until((home / "services/slow.log").exists, "the start")
        service.detach()
        assert isinstance(start.exception(timeout=30), UnavailableError)
    shut_down_all(home)


def test_service_gets_the_effective_settings(home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STEPWELL_MODEL", "overruled")
    monkeypatch.setenv("REGION", "set")
    (tmp_path / ".env").write_text("PROVIDER_API_KEY=k\nREGION=overruled")
    (tmp_path / "onnx").mkdir()
    settings = Settings(home="home", tenant="acme", model=None, embedder="onnx")
    service = LocalService(settings, "odd", python(LISTENER, str(tmp_path / "seen")))
    service.attach()
    service.detach()
    shut_down_all(home)
    seen = json.loads((tmp_path / "seen").read_text())
    assert (seen["STEPWELL_HOME"], seen["STEPWELL_EMBEDDER"]) == (str(home), str(tmp_path / "onnx"))
    assert (seen["STEPWELL_TENANT"], seen["STEPWELL_MODEL"]) == ("acme", "")
    assert (seen["PROVIDER_API_KEY"], seen["REGION"]) == ("k", "set")
