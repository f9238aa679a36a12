import pytest

from stepwell.core.secrets import masked
from stepwell.improve.redaction import redact

RANDOM = "9fK2a8Lm3Qz7Xc1V"


@pytest.mark.parametrize("hide", [masked, redact])
@pytest.mark.parametrize(
    "text",
    [
        "Authorization: Bearer pat-na1-{}",
        "Authorization: Bearer abcdef/{}",
        "b'Host: shop\\r\\nBearer {}'",
        'curl -H "Authorization: Bearer {}" -u bob:hunter2',
        'curl "/orders?api_key={}" --user bob:hunter2',
        "login(token=None)|password={}",
        "password=9f&{}",
        "deploy --api-key {}",
    ],
)
def test_key_is_hidden_however_it_begins_and_whatever_stands_around_it(hide, text):
    assert RANDOM not in hide(text.format(RANDOM))
