import pytest

from tests.support.receiver import SECRET, Hook, Receiver


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def allowing(receiver):
    return {"webhook_hosts": [receiver.url], "webhook_secret": SECRET}


@pytest.fixture
def hook(receiver, tmp_path):
    return Hook(receiver, f"/{tmp_path.name}")
