import pytest

from stepwell.improve.cases import Case
from stepwell.improve.evaluation.evaluate import Plan, evaluate
from stepwell.improve.evaluation.running.shelf import Shelf
from tests.support.deployment import Cluster, tenant_of
from tests.support.model_server import ModelServer


@pytest.fixture(scope="session")
def scripted_model():
    with ModelServer() as server:
        yield server


@pytest.fixture
async def lab(redis_server, memory_url, scripted_model, tmp_path):
    """A deployment with no worker, whose chat model is scripted. `measure` evaluates on it."""
    services = {"redis_url": redis_server.url, "memory_url": memory_url}
    async with tenant_of(Cluster(tmp_path, **services, **scripted_model.settings)) as stack:

        async def measure(skill, *cases, **plan):
            subject = await Shelf(stack.app).find(str(skill))
            given = [Case(**{"input": {}} | case) for case in cases] or subject.cases()
            return await evaluate(stack.app, subject, given, Plan(**plan))

        scripted_model.script()
        stack.measure, stack.model = measure, scripted_model
        yield stack
