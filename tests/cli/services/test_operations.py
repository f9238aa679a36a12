import json
import os
import subprocess
import sys

import pytest

from stepwell.embedded.control import shut_down_all
from tests.support.programs import free_port


@pytest.fixture
def stepwell(tmp_path, memory_url):
    def stepwell(*arguments, **variables):
        environment = os.environ | {"STEPWELL_MEMORY_URL": memory_url, **variables}
        command = [sys.executable, "-m", "stepwell", *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    yield stepwell
    shut_down_all(tmp_path / ".stepwell")


def test_operator_checks_backs_up_restores_and_stops(stepwell):
    diagnosis = json.loads(stepwell("doctor", "--json").stdout)
    assert diagnosis["ok"]
    assert {x["name"]: x["status"] for x in diagnosis["checks"]}["workers"] == "warning"
    backup = stepwell("backup", "copy.tar.gz", "--json")
    assert json.loads(backup.stdout)["stores"] == ["redis"]
    assert "STEPWELL_MEMORY_URL" in backup.stderr
    assert json.loads(stepwell("down", "--json").stdout) == {"stopped": ["redis"]}
    restored = stepwell("restore", "copy.tar.gz").stdout
    assert "is kept in" in restored and "`stepwell erase`" in restored


def test_doctor_fails_with_the_remedy_when_redis_is_away(stepwell):
    done = stepwell("doctor", STEPWELL_REDIS_URL=f"redis://:hunter2@127.0.0.1:{free_port()}")
    assert done.returncode == 1
    assert "correct STEPWELL_REDIS_URL" in done.stdout
    assert "hunter2" not in done.stdout + done.stderr


def test_doctor_finds_a_models_key_in_dotenv_as_a_worker_does(stepwell, tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    (tmp_path / ".env").write_text("STEPWELL_MODEL=openai:any\nOPENAI_API_KEY=hunter2\n")
    checks = json.loads(stepwell("doctor", "--json").stdout)["checks"]
    assert [check["status"] for check in checks if check["name"] == "model"] == ["ok"]


def test_down_with_nothing_running_succeeds_and_creates_nothing(stepwell, tmp_path):
    assert stepwell("down").returncode == 0
    assert list(tmp_path.iterdir()) == []
