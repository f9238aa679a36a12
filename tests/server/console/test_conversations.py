"""Conversations and files, as a browser without a script has them."""

import asyncio
import json
import random

import pytest
from bs4 import BeautifulSoup

from stepwell.server.console import markdown, messages
from tests.support.console import signed_in
from tests.support.conversations import AGENT, DEEP_AGENT, REDUCERS, echo, say
from tests.support.deployment import until

THREAD = "/console/conversation?thread=t"


def said(page):
    return [" ".join(it.get_text().split()) for it in page.select(".bubble, .reply .markdown")]


async def all_pages(visitor, address=THREAD):
    pages = [await visitor.open(address)]
    while link := pages[0].select("#earlier a"):
        pages.insert(0, await visitor.open(link[0]["href"]))
    return pages


async def settled(stack, visitor, address=THREAD):
    await stack.wait((await stack.runs.list(limit=1))[0])
    return await visitor.open(address)


@pytest.mark.parametrize("reducer", REDUCERS)
async def test_pages_hold_each_message_once_and_each_reply_names_its_run(stack, admin, reducer):
    skill = await stack.publish(echo(reducer))
    seeded = [("user" if n % 2 else "assistant", f"old {n} {'x' * 40 * n}") for n in range(70)]
    first = await stack.runs.submit(skill, {"messages": seeded}, thread="t")
    runs = [first, *await say(stack, skill, *["same", "other"] * 9)]

    pages = await all_pages(admin)

    state = runs[-1].output["messages"]
    texts = [it["content"] if isinstance(it, dict) else it[1] for it in state]
    assert [text for page in pages for text in said(page)] == [it.strip() for it in texts]
    replies = [it for page in pages for it in page.select(".reply") if "re " in it.get_text()]
    assert [reply["data-run"] for reply in replies] == [run.id for run in runs]
    assert len(pages) >= 4


@pytest.mark.parametrize("reducer", ["add_messages", "delta"])
async def test_messages_that_a_step_removed_are_on_an_earlier_page(stack, admin, reducer):
    await say(stack, await stack.publish(echo(reducer)), "a", "b", "shorten", "c")

    assert list(map(said, await all_pages(admin))) == [
        ["a", "re a (1)", "b", "re b (3)"],
        ["shorten", "short", "c", "re c (3)"],
    ]


@pytest.mark.parametrize("reducer", ["add_messages", "delta", "transcript"])
async def test_editing_a_message_branches_and_keeps_the_old_branch(stack, admin, reducer):
    skill = await stack.publish(echo(reducer))
    for text in "abc":
        await stack.app.files.put("t", f"for {text}", b"")
        await say(stack, skill, text)

    for number, expected in (
        (1, ["a", "re a (1)", "new", "re new (3)"]),
        (0, ["new", "re new (1)"]),
    ):
        before = await admin.open(THREAD)
        form = await admin.open(before.select("a[href*='/edit']")[number]["href"])
        assert form.text("textarea") == "ba"[1 - number]
        await admin.press(form, "Send", {"Message": "new"})
        after = await settled(stack, admin)
        assert said(after) == expected and not after.select("#earlier")
        assert [it.path for it in await stack.app.files.list("t")] == ["for a", "for b"][
            : number + 1
        ]
        assert said(await admin.open(after.link("Before this edit"))) == said(before)


async def test_deep_agent_shows_parallel_calls_with_their_results_and_not_its_subagent(
    stack, admin
):
    task = {"description": "inner words", "subagent_type": "general-purpose"}
    calls = [["echo", {"text": "first"}], ["task", task], ["unknown", {}]]
    await say(stack, await stack.publish(DEEP_AGENT), f"call {json.dumps(calls)}", "thanks")

    page = await admin.open(THREAD)

    shown = [" ".join(it.get_text().split()) for it in page.select(".call")]
    assert [it.split()[0] for it in shown] == ["echo", "task", "unknown"]
    assert shown[0].endswith("Result first") and shown[1].endswith("Result inner words")
    assert page.select(".call .is-failed") and len(page.select(".said")) == 2


async def test_form_sent_twice_is_one_message_and_a_stale_one_is_refused_with_its_text(
    stack, served
):
    ana, skill = await signed_in(served, user="ana"), await stack.publish(echo())
    form = await ana.open((await ana.open(f"/console/skills/{skill}")).link("Chat"))

    twice = [ana.press(form, "Send", {"Message": "hello"}) for _ in range(2)]
    first, second = await asyncio.gather(*twice)
    page = await settled(stack, ana, first.address)
    assert (second.address, said(page)) == (first.address, ["hello", "re hello (1)"])
    assert (await ana.open("/console/threads")).link("hello") == first.address

    [run] = await stack.runs.list()
    await say(stack, skill, "from elsewhere", thread=run.thread, user="ana")
    refused = await ana.press(page, "Send", {"Message": "late"})
    assert (refused.status, refused.text("textarea")) == (409, "late")
    assert len(await stack.runs.list()) == 2
    await ana.press(refused, "Send")
    assert said(await settled(stack, ana, first.address))[-1] == "re late (5)"


async def test_threads_that_programs_made_are_listed_by_their_words(stack, served):
    await say(stack, await stack.publish(echo()), "hello", user="ana")
    sdk = await served.sdk(user="ana")
    await sdk.threads.copy("t")
    await sdk.threads.create(metadata={"title": "Trip to Kyoto"})
    await sdk.threads.create()

    page = await (await signed_in(served, user="ana")).open("/console/threads")

    titles = [link.get_text() for link in page.select(".rows .text")]
    assert titles == ["Untitled thread", "Trip to Kyoto", "re hello (1)", "hello"]


async def test_failed_waiting_queued_and_stopped_turns_all_show_the_conversation(stack, admin):
    skill = await stack.publish(echo())
    *_, asking = await say(stack, skill, "a", "fail", "ask")

    page = await admin.press(await admin.open(THREAD), "Send", {"Message": "next"})

    assert said(page) == ["a", "re a (1)", "fail", "ask", "next"]
    assert "as planned" in page.text(".outcome") and "begins once" in page.text(".outcome")
    assert page.text(".question h2") == "Which one?"
    await admin.post(page.select("#stopping")[0]["action"], {"token": await admin.token()})
    page = await settled(stack, admin)
    assert (await stack.runs.get(asking.id)).status == "cancelled"
    assert said(page)[-1] == "re next (5)" and "stopped" in page.text(".outcome")


@pytest.mark.parametrize("is_queued", [False, True], ids=["sent after it", "queued before it"])
async def test_conversation_goes_on_after_a_stop_amid_tool_calls(stack, admin, is_queued):
    calls = json.dumps([["echo", {"text": "kept"}], ["slow", {}]])
    skill = await stack.publish(AGENT)
    run = await stack.runs.submit(skill, {"messages": [f"call {calls}"]}, thread="t")

    async def one_has_returned():
        return "Result kept" in (await admin.open(THREAD)).text()

    async def stop():
        await stack.cancel_running(run)
        stack.open()  # A call in flight is left to finish, and the next turn waits for it.

    await until(one_has_returned, "the first result")
    form = await admin.open(THREAD)
    for text in ("next", "edited"):
        if text == "next" and not is_queued:
            await stop()
        await admin.press(form, "Send", {"Message": text})
        if text == "next" and is_queued:
            await stop()

        page = await settled(stack, admin)
        assert said(page)[1:] == [text, text]
        assert "Result kept" in page.text(".call") and "Result late" in page.text(".call")
        form = await admin.open(page.select(".said a")[-1]["href"])


async def test_entrypoint_converses_through_the_inputs_and_outputs_of_its_runs(stack, admin):
    source = """
        @entrypoint()
        def graph(input: dict):
            return input["messages"][-1]["content"].upper()
    """
    await say(stack, await stack.publish(source), "a", "b")

    assert said(await admin.open(THREAD)) == ["a", "A", "b", "B"]


async def test_turn_that_is_handed_to_another_skill_shows_what_that_one_streams(stack, admin):
    inner = await stack.publish(AGENT)
    hands_over = f'return await call_skill("{inner}", {{"messages": [said]}})\n        if said =='
    source = echo().replace("if said ==", hands_over, 1)
    outer = await stack.publish(source, f'[tools]\n"skills/{inner}" = "allow"')
    run = await stack.runs.submit(outer, {"messages": ["so far|GATE so good"]}, thread="t")

    async def draft():
        return (await admin.open(THREAD)).text(".draft .markdown")

    assert await until(draft, "a draft") == "so far"
    stack.open("gate1")
    await stack.wait(run)
    page = await admin.open(THREAD)
    assert said(page)[-1] == "so far so good" and not page.select(".draft")
    assert inner in (await admin.open(page.link("passages and skill"))).text(".sources")


async def test_admins_message_is_marked_and_nobody_else_can_write(stack, served, admin):
    [run] = await say(stack, await stack.publish(echo()), "mine", user="ana")
    ana, page = await signed_in(served, user="ana"), await admin.open(THREAD)
    assert "ana's thread" in page.text("#composer")
    edit = await admin.open(page.link("Edit"))

    for other in (await signed_in(served, user="bo"), await signed_in(served, "service")):
        for form in (page, edit):
            form.select("#composer [name=token]")[0]["value"] = await other.token()
            assert (await other.press(form, "Send", {"Message": "not mine"})).status == 404
    await admin.press(await admin.open(THREAD), "Send", {"Message": "from above"})

    page = await settled(stack, ana)
    assert page.text(".by-admin .bubble") == "from above" and "an admin" in page.text(".by-admin")
    assert [it.user for it in await stack.runs.list()] == [run.user] * 2


async def test_reply_opens_to_its_memories_passages_and_skill(stack, served):
    await stack.app.memory.remember("Likes green tea", user="ana")
    await stack.app.knowledge.ingest([{"id": "menu", "text": "We serve green tea."}], "cafe")
    looks_up = 'await recall("green tea"), await retrieve("cafe", "green tea")\n        said ='
    source = echo().replace("said =", looks_up, 1)
    skill = await stack.publish(source, 'memory = "read"\nknowledge = ["cafe"]')
    await say(stack, skill, "tea?", user="ana")
    ana = await signed_in(served, user="ana")

    page = await ana.open((await ana.open(THREAD)).link("memories, passages and skill"))

    lines = {it.select(".kind")[0].get_text(): it.get_text() for it in page.select(".sources li")}
    assert "Likes green tea" in lines["memory"] and "We serve green tea." in lines["knowledge"]
    assert skill in lines["skill"] and "1 step" in lines["state"]


async def test_files_past_the_limit_of_a_body_are_uploaded_browsed_and_never_replaced_unasked(
    stack, admin
):
    await say(stack, await stack.publish(echo()), "a")
    large = random.Random(1).randbytes(5_000_000)
    page = await admin.open((await admin.open(THREAD)).link("Files"))

    page = await admin.press(
        page, "Upload", {"Folder": " in\\a b/ "}, {"x.bin": large, "y?#.txt": b"1"}
    )

    assert (await admin.http.get(page.link("x.bin"))).content == large
    refused = await admin.press(page, "Upload", files={"z": b"", "y?#.txt": b"2"})
    assert refused.status == 409 and len(await stack.app.files.list("t")) == 2
    page = await admin.press(refused, "Upload", {"Replace": True}, {"y?#.txt": b"2"})
    assert (await admin.http.get(page.link("y?#.txt"))).content == b"2"
    alike = await admin.press(page, "Upload", {"Replace": True}, {"a/z": b"1", "b/z": b"2"})
    assert "two files would both be 'in/a b/z'" in alike.text()
    assert "in/ 2 files" in (await admin.open(page.link("Workspace"))).text("#files")
    assert (await admin.press(page, "Upload", {"Folder": "../up"}, {"z": b""})).status == 422

    await admin.press(await admin.open(THREAD), "Send", files={"big.bin": large})
    [path] = [it.path for it in await stack.app.files.list("t") if it.path.endswith("big.bin")]
    assert path in said(await settled(stack, admin))[2]


def test_any_markdown_gives_only_harmless_elements_and_links():
    marks = [*'[]()<>`*\\" \n', "```", "# ", "[a]", "\n\n|a|\n|-:|\n", "<img src=x onerror=y>"]
    forms = ["[a](%s)", "![a](%s)", "<%s>", "\n\n[a]: %s\n", "[![a](http://b.invalid)](%s)"]
    addresses = ['http://a.invalid/"x', "//a.invalid", "/console", "http:///a", "data:image/png,A"]
    addresses += ["javascript:alert(1)", "&#106;avascript:1", "http://[", "file:///a"]
    pieces = [*marks * 3, *(form % address for form in forms for address in addresses)]
    rng, tags = random.Random(20), set()
    for _ in range(500):
        text = "".join(rng.choices(pieces, k=rng.randint(1, 10)))
        for tag in BeautifulSoup(markdown.Renderer().render(text), "html.parser").find_all():
            tags.add(tag.name)
            assert tag.attrs.keys() <= {"href", "rel", "target", "class"}, text
            assert tag.get("href", "http://a").startswith(("http://a", "http://b", "http://%5B")), (
                text
            )
    blocks = {
        "p",
        "pre",
        "blockquote",
        "h3",
        "ul",
        "li",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    assert {"a", "code", "th"} <= tags <= blocks | {"a", "br", "code", "em", "strong", "span"}


def test_markdown_past_a_pages_limit_is_shown_whole_as_it_was_written():
    renderer, text = markdown.Renderer(), "*a* <b>\n" * 5000

    first, *_, last = (renderer.render(text) for _ in range(7))

    assert "<em>" in first and "<em>" not in last
    assert first.count("&lt;b&gt;") == last.count("&lt;b&gt;") == 5000


def test_content_blocks_of_each_provider_are_told_apart():
    content = [
        {"type": "thinking", "thinking": "hm"},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "so"}]},
        {"type": "text", "text": "**bo"},
        {"type": "text", "text": "ld**"},
        {"type": "tool_use", "id": "1", "name": "f", "input": {}},
        {"type": "image_url", "image_url": {"url": "https://example.invalid/a.png"}},
        {"type": "file", "base64": "YQ==", "extras": {"filename": "a.txt"}},
        {"type": "server_tool_call"},
    ]

    [shown] = messages.shown([{"type": "ai", "content": content}], markdown.Renderer())

    kinds = [block.kind for block in shown.blocks]
    assert kinds == ["reasoning", "reasoning", "markup", "markup", "file", "data"]
    assert "<strong>bold</strong>" in shown.blocks[2].text and "<img" not in shown.blocks[3].text
