"""What the procedure in graph.py is written with."""

from typing import Any

from langgraph.func import task

from stepwell import ask, call_tool


class Steps:
    """Makes each call of a tool a step. The call is an effect, so no replay repeats it."""

    def __init__(self) -> None:
        self.taken: list[str] = []
        self.last_result: Any = None

    async def __call__(self, tool: str, /, **arguments: Any) -> Any:
        as_step: Any = task(name=tool)

        async def call() -> Any:
            return await call_tool(tool, **arguments)

        self.taken.append(tool)
        self.last_result = await as_step(call)()
        return self.last_result


def needed(request: Any, name: str, kind: Any) -> Any:
    """An input that only some runs need. If it was left out, a person is asked for it."""
    if name not in request:
        request[name] = ask(f"Which {name} should be used?", schema=kind)
    return request[name]
