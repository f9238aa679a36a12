"""Made-up transcripts, and the drafts that come of them."""

import json
import tempfile
from pathlib import Path
from textwrap import dedent

from stepwell.improve.cases import CALLS, read_cases
from stepwell.improve.extraction.draft import Draft
from stepwell.improve.extraction.sources.transcripts import read_transcript
from stepwell.testing import run_skill


def talk(request, *turns):
    """OpenAI's messages. A turn is a tool, its arguments and its result, or else a message."""
    messages = [{"role": "user", "content": request}]
    for number, turn in enumerate(turns):
        if isinstance(turn, dict):
            messages.append(turn)
            continue
        tool, arguments, result = turn
        function = {"name": tool, "arguments": json.dumps(arguments)}
        text = result if isinstance(result, str) else json.dumps(result)
        messages += [
            {"role": "assistant", "tool_calls": [{"id": f"c{number}", "function": function}]},
            {"role": "tool", "tool_call_id": f"c{number}", "content": text},
        ]
    return {"messages": [*messages, {"role": "assistant", "content": "Done."}]}


def write_transcript(folder, *conversations):
    path = folder / "chat.jsonl"
    path.write_text("\n".join(map(json.dumps, conversations)))
    return path


class Drafted:
    def __init__(self, root, *conversations, **options):
        folder = Path(tempfile.mkdtemp(dir=root))
        recordings = read_transcript(write_transcript(folder, *conversations))
        written = Draft(recordings, **options).write(folder)
        self.path, self.notes, self.inputs = Path(written.path), written.notes, written.inputs
        self.text = "\n".join(file.read_text() for file in self.path.iterdir())

    def read(self, name):
        return (self.path / name).read_text()

    @property
    def body(self):
        """The procedure, without what every draft has around it."""
        inner = self.read("graph.py").partition("    step = Steps()\n")[2]
        return dedent(inner.rpartition("    return {")[0]).strip()

    def run(self, input, answers=(), **results):
        """`results` stand in for the tools, in the form that a case has them."""
        effects = {tool: _in_turn(result) for tool, result in results.items()}
        return run_skill(self.path, input, answers=answers, effects=effects)

    def assert_cases_pass(self):
        for case in read_cases(self.path / "evals.jsonl"):
            result = self.run(case.input, case.answers, **case.effects)
            assert result.status == "succeeded", result.error
            assert result.output["steps"] == case.expected["steps"]


def _in_turn(result):
    left = list(result[CALLS]) if isinstance(result, dict) and CALLS in result else [result]
    return lambda **_: left.pop(0) if len(left) > 1 else left[0]
