import os
import uuid

import pytest
from hypothesis import settings as hypothesis_settings

from stepwell.config.settings import Settings
from stepwell.core.loops import collect_seldom
from stepwell.db.database import Database
from tests.support.redis_groups import RedisCluster
from tests.support.redis_server import RedisServer

pytest_plugins = [
    "tests.support.memory_service",
    "tests.support.deployment",
    "tests.support.model_server",
    "tests.support.agents",
    "tests.support.projects",
    "tests.support.server",
    "tests.support.s3_server",
]

collect_seldom()

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")

# A developer's own deployment must never be what the tests address.
for name in list(os.environ):
    if name.startswith(("STEPWELL_", "OTEL_")) and not name.startswith("STEPWELL_TEST_"):
        del os.environ[name]


def pytest_collection_modifyitems(items):
    """The manual's pages are the longest tests. At the end, they would leave a core idle."""
    items.sort(key=lambda item: item.path.name != "test_docs.py")


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    """With STEPWELL_TEST_CLUSTER set, three nodes of a Cluster."""
    kind = RedisCluster if os.environ.get("STEPWELL_TEST_CLUSTER") else RedisServer
    with kind(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def settings(redis_server, tmp_path):
    """A deployment of this test's own on the shared Redis."""
    unique = f"test-{uuid.uuid4().hex[:8]}"
    return Settings(
        redis_url=redis_server.url, prefix=unique, tenant=unique, home=tmp_path / "home"
    )


@pytest.fixture
async def database(redis_server):
    database = Database(redis_server.url, patience=5)
    yield database
    await database.aclose()
