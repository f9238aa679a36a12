import pytest

from tests.support.console import signed_in


@pytest.fixture
async def admin(served):
    """An admin of the test's own tenant, who is no operator."""
    return await signed_in(served, "admin")
