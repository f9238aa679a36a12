import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import stepwell
from tests.support.programs import free_port


async def test_blocking_client_has_the_same_methods_and_may_be_shared_by_threads(stack):
    skill = await stack.publish("def work(state): return {'result': state['given'] + ask('?')}")

    def finish(app, given):
        run = app.runs.wait(app.runs.submit(skill, {"given": given}).id, 60)
        assert next(app.runs.events(run.id)).data["status"] == "queued"
        app.runs.resume(run.id, 10)
        assert list(app.runs.events(run.id))[-1].data["status"] == "succeeded"
        return app.runs.get(run.id).output["result"]

    def use():
        settings = stack.cluster.settings | {"tenant": stack.tenant}
        with stepwell.connect_sync(**settings) as app, ThreadPoolExecutor(4) as threads:
            assert list(threads.map(finish, [app] * 4, range(4))) == [10, 11, 12, 13]
            app.memory.remember("Likes tea", user="u1")
            assert app.erase(user="u1").memories == 1
            with pytest.raises(stepwell.NotFoundError):
                app.runs.get("nope")
        with pytest.raises(stepwell.StepwellError, match="client is closed"):
            app.runs.list()

    await asyncio.to_thread(use)


async def test_redis_that_is_down_is_named_without_its_password():
    url = f"redis://:hunter2@127.0.0.1:{free_port()}/0"
    async with stepwell.connect(redis_url=url, outage_seconds=0) as app:
        with pytest.raises(stepwell.UnavailableError, match="cannot be reached") as raised:
            await app.runs.submit("any")
    assert "hunter2" not in str(raised.value)


def test_every_public_name_exists_and_every_error_is_ours():
    members = {name: getattr(stepwell, name) for name in stepwell.__all__}
    errors = [member for name, member in members.items() if name.endswith("Error")]
    assert all(issubclass(error, stepwell.StepwellError) for error in errors)
    assert not hasattr(stepwell, "Settings")


def test_client_and_command_line_do_not_import_langgraph():
    code = (
        "import sys, stepwell, stepwell.cli.main; stepwell.connect, stepwell.connect_sync;"
        "print(*{name.partition('.')[0] for name in sys.modules})"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "stepwell" in loaded.split()
    assert not {"langgraph", "langchain_core", "fastembed"} & set(loaded.split())
