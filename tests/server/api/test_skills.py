from tests.support.server import serving, start_server


async def test_live_skills_are_listed_and_routed_to(own_stack, memory_url):
    stack = await own_stack(memory_url=memory_url)
    source = "def step(state):\n    return {}"
    await stack.publish(source, 'examples = ["I want my money back"]', name="refund")
    await stack.app.skills.retire(await stack.publish(source))
    async with serving(stack, start_server(stack.cluster)) as served:
        http = await served.http(user="u1")
        [skill] = (await http.get("/v1/skills")).json()
        assert skill.keys() == {"name", "version", "description", "input_schema"}
        route = await http.post("/v1/skills/route", json={"text": "I want my money back"})
        assert route.json()["skill"] == skill["name"] == "refund"
