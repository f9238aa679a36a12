from importlib.metadata import version


async def test_probes_need_no_key_and_info_does(served):
    anyone, admin = await served.client(), await served.http()
    for probe in ("/ok", "/livez", "/readyz"):
        assert (await anyone.get(probe)).json() == {"ok": True}
    assert (await anyone.get("/info")).status_code == 401
    assert (await admin.get("/info")).json()["version"] == version("stepwell")
