import pytest
import redis

from stepwell.config.settings import Settings
from stepwell.embedded.control import shut_down_all
from stepwell.embedded.redis.server import redis_service


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture
def attach(home):
    """Attaches one more client to the embedded Redis, and gives the service and a connection."""
    made = []

    def attach(**overrides):
        settings = Settings(**{"home": home, **overrides})
        service = redis_service(settings)
        made.append((service, settings.home))
        return service, redis.Redis(unix_socket_path=str(service.attach()), retry=None, protocol=2)

    yield attach
    for service, folder in made:
        service.detach()
        shut_down_all(folder)
