"""A case for each recording. Of a tool's result it keeps only what the draft reads."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from stepwell.improve.cases import Case, in_turn
from stepwell.improve.extraction.inference.actions import Action
from stepwell.improve.extraction.inference.infer import Inference
from stepwell.improve.extraction.paths import pruned
from stepwell.improve.extraction.procedure import Input
from stepwell.improve.extraction.sources.recordings import Call
from stepwell.improve.redaction import Redaction


def cases_of(
    folded: Sequence[Sequence[Action]],
    inputs: Sequence[Input],
    inference: Inference,
    redaction: Redaction,
    *,
    asks: bool,
) -> Iterator[Case]:
    for number, actions in enumerate(folded):
        calls = [call for action in actions for call in action.all_calls()]
        results = defaultdict(list)
        for call in calls:
            results[call.tool].append(_stand_in(call, inference, redaction))
        given = {
            i.name: redaction.masked(i.values[number], i.wanted_name)
            for i in inputs
            if number in i.values
        }
        yield Case(
            name=f"recording {number + 1}",
            input=given,
            expected={"steps": [call.tool for call in calls]},
            effects={tool: in_turn(each) for tool, each in results.items()},
            answers={"be called with these arguments": True} if asks else [],
        )


def _stand_in(call: Call, inference: Inference, redaction: Redaction) -> Any:
    read = {path for source in inference.readers[call] for path in source.read}
    kept = redaction.masked(pruned(call.value, read))
    text = kept if isinstance(kept, str) else json.dumps(kept, ensure_ascii=False)
    if not call.failed:
        # As text, it cannot be taken for one of a case's own forms, such as "$raise".
        return text if '"$' in text else kept
    phrase = inference.phrases[call]
    if isinstance(kept, dict) and phrase not in text:
        text = json.dumps(kept | {"error": phrase}, ensure_ascii=False)
    return f"Error: {text if read and phrase in text else phrase}"
