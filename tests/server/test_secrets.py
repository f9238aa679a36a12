"""A run's user reads its errors, which often quote a URL with the operator's key in it."""

import pytest

FAILS = """
    import httpx
    os.environ["BANK_KEY"] = "open+sesame="
    @effect
    def pay(lost):
        url = httpx.URL("https://bank.example", params={"k": os.environ["BANK_KEY"]})
        raise (ConnectionResetError if lost else PermissionError)(f"No reply from {url}")
    def work(state): pay(state["given"])
"""


@pytest.mark.parametrize("is_lost", [False, True])
async def test_user_is_not_shown_the_secrets_in_an_error(stack, served, is_lost):
    skill, sdk = await stack.publish(FAILS), await served.sdk(user="ana")
    options = {"input": {"given": is_lost}, "stream_mode": ["values", "tasks", "debug", "events"]}

    parts = [part async for part in sdk.runs.stream(None, skill, **options)]

    [run] = await stack.runs.list()
    trace = await sdk.http.get(f"/v1/runs/{run.id}/trace")
    for shown in (parts, trace, await sdk.threads.get_history(run.thread)):
        assert "?k=[secret]" in str(shown) and "sesame" not in str(shown)
