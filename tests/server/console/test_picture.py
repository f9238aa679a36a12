"""Which edges a run took, and where things are drawn."""

from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from stepwell.client.internal.server_app import ServerApp
from stepwell.server.console import timeline
from stepwell.server.console.picture.diagram import MOST_STEPS, Diagram
from stepwell.server.console.picture.drawing import draw
from stepwell.server.console.picture.layout import lay_out
from stepwell.skills.library.version import Edge, Outline

STEPS = """
    def steps(*names):
        graph = StateGraph(State)
        for name in names:
            graph.add_node(name, lambda state, name=name: {"log": [name]})
        return graph
"""


async def diagram_of(stack, source):
    run = await stack.run(STEPS + source.replace("\n    ", "\n"))
    assert run.status == "succeeded", run.error
    entries = await timeline.entries_of(ServerApp.of(stack.app), run)
    diagram = Diagram((await stack.backend.library.inspection(run.version)).outline)
    diagram.follow([entry for entry in entries if entry.status], has_succeeded=True)
    return diagram


def edges(diagram, *, taken=True):
    pairs = (pair for pair, link in diagram.links.items() if link.is_taken == taken)
    return {">".join(name.strip("_") for name in pair) for pair in pairs}


async def test_shortcut_that_was_not_taken_is_not_marked_though_both_its_ends_ran(stack):
    source = """
        graph = steps("a", "b", "c").add_edge(START, "a").add_edge("b", "c")
        graph.add_conditional_edges("a", lambda _: "b", ["b", "c"])
        def again(state): return "a" if len(state["log"]) < 4 else END
        graph.add_conditional_edges("c", again, ["a", END])
    """
    diagram = await diagram_of(stack, source)
    assert edges(diagram) == {"start>a", "a>b", "b>c", "c>a", "c>end"}
    assert edges(diagram, taken=False) == {"a>c"} and diagram.nodes["a"].visits == 2


async def test_join_of_uneven_branches_has_no_edge_across_them(stack):
    source = """
        graph = steps("a", "a2", "b", "join").add_edge(START, "a").add_edge(START, "b")
        graph.add_edge("a", "a2").add_edge(["a2", "b"], "join")
    """
    expected = {"start>a", "start>b", "a>a2", "a2>join", "b>join", "join>end"}
    assert edges(await diagram_of(stack, source)) == expected


async def test_edge_that_no_router_declares_is_drawn_once_it_is_taken(stack):
    source = """
        graph = steps("a", "x/y", "never").add_conditional_edges(START, lambda _: "a")
        graph.add_conditional_edges("a", lambda _: "x/y")
    """
    diagram = await diagram_of(stack, source)
    assert edges(diagram) == {"start>a", "a>x/y", "x/y>end"}
    assert diagram.nodes["never"].status == "unvisited"


async def test_subgraph_and_error_handler_are_drawn_with_their_own_paths(stack):
    source = """
        inner = steps("x", "y", "z").add_edge(START, "x")
        inner.add_conditional_edges("x", lambda _: "y", ["y", "z"])
        graph = StateGraph(State).add_node("sub", inner.compile()).add_edge(START, "sub")
        graph.add_node("bad", lambda _: 1 / 0, error_handler=lambda _: None).add_edge("sub", "bad")
    """
    diagram = await diagram_of(stack, source)
    assert {"sub>bad", "bad>error_handler__bad"} <= edges(diagram)
    assert edges(diagram.nodes["sub"].inner) == {"start>x", "x>y"}
    [outer] = [box for box in draw(diagram).boxes if box.inner]
    assert [box.label for box in outer.inner.boxes] == ["x", "y", "z"]
    assert outer.width > outer.inner.width and outer.height > outer.inner.height


async def test_entrypoint_is_drawn_with_the_tasks_that_it_called(stack):
    source = """
        @task
        def fetch(n): return n
        @task
        def total(numbers): return sum(numbers)
        def main(given): return total([fetch(n).result() for n in (1, 2)]).result()
        graph = entrypoint()(main)
    """
    [node] = (await diagram_of(stack, source)).nodes.values()
    assert edges(node.inner) == {"start>fetch", "fetch>total"}


async def test_task_that_calls_itself_is_drawn_only_a_few_levels_deep(stack):
    source = """
        @task
        async def down(n): return n and await down(n - 1)
        async def main(given): return await down(8)
        graph = entrypoint()(main)
    """
    picture, levels = draw(await diagram_of(stack, source)), 0
    while picture := next((box.inner for box in picture.boxes if box.inner), None):
        levels += 1
    assert levels == 4


def test_graph_too_large_to_read_is_cut_down_and_says_so():
    names = [f"step{at}" for at in range(1000)]
    dense = [Edge(source, target, True) for source in names[:100] for target in names[:100]]
    picture = draw(Diagram(Outline(steps=names, edges=dense)))
    assert (len(picture.boxes), picture.left_out) == (MOST_STEPS, 1000 - MOST_STEPS)


_NAMES = st.sampled_from("abcdefg")


@settings(max_examples=60)
@given(
    st.lists(st.tuples(_NAMES, _NAMES), unique=True, max_size=14), st.randoms(use_true_random=False)
)
def test_boxes_never_overlap_or_leave_the_picture_and_every_edge_is_drawn(pairs, random):
    sizes = {name: (random.randint(14, 200), random.randint(14, 90)) for name in "abcdefg"}
    layout = lay_out(sizes, pairs)
    assert layout.paths.keys() == set(pairs) and len(set(layout.paths.values())) == len(pairs)
    for place in layout.places.values():
        assert place.width / 2 - 0.01 <= place.x <= layout.width - place.width / 2 + 0.01
        assert place.height / 2 <= place.y <= layout.height - place.height / 2
    for one, other in combinations(layout.places.values(), 2):
        is_beside = abs(one.x - other.x) > (one.width + other.width) / 2
        assert is_beside or abs(one.y - other.y) > (one.height + other.height) / 2
