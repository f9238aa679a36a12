import pytest

from tests.support.deployment import Cluster, tenant_of


@pytest.fixture(scope="session")
def files_cluster(redis_server, tmp_path_factory):
    blobs = tmp_path_factory.mktemp("blobs")
    settings = {"redis_url": redis_server.url, "blob_url": str(blobs), "outage_seconds": 0}
    cluster = Cluster(tmp_path_factory.mktemp("cluster"), **settings)
    cluster.worker()
    yield cluster
    cluster.close()


@pytest.fixture
async def stack(files_cluster):
    """A tenant of its own, in a deployment that has a blob store."""
    async with tenant_of(files_cluster) as stack:
        yield stack
