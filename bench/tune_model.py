"""A LoRA adapter on SmolLM2-135M-Instruct, which is to label CLINC150 requests in JSON.

    python bench/tune_model.py PATH/clinc150_full.json [--prompted]

Each chat is a request of one of eight banking intents, under a system prompt that states the
format and lists the intents. It runs `stepwell tune model` with its default settings.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
INTENTS = [
    *("balance", "transfer", "pay_bill", "freeze_account"),
    *("report_fraud", "pin_change", "order_checks", "interest_rate"),
]
CHATS_AN_INTENT = 40
SYSTEM = f'Reply with JSON only: {{"intent": "..."}}. The intent is one of: {", ".join(INTENTS)}.'
SCHEMA = {
    "type": "object",
    "properties": {"intent": {"enum": INTENTS}},
    "required": ["intent"],
    "additionalProperties": False,
}


def chats(path):
    rows, draw = json.loads(path.read_text())["train"], random.Random(0)
    for intent in INTENTS:
        for text in draw.sample([text for text, its in rows if its == intent], CHATS_AN_INTENT):
            turns = {"system": SYSTEM, "user": text, "assistant": json.dumps({"intent": intent})}
            yield {"messages": [{"role": role, "content": said} for role, said in turns.items()]}


def prompted(all_chats):
    """What a prompt alone can do: the base, shown one training chat of each intent."""
    from stepwell.improve.tuning.data.examples import is_held_out
    from stepwell.improve.tuning.judging.replies import agreement, is_valid
    from stepwell.improve.tuning.judging.verdict import Estimate
    from stepwell.improve.tuning.progress import batches
    from stepwell.models.local_model import LocalModel

    model, talks = LocalModel(BASE), [chat["messages"] for chat in all_chats]
    held_out = [talk for talk in talks if is_held_out(talk[1]["content"])]
    shots = {talk[2]["content"]: talk[1:] for talk in talks if talk not in held_out}
    shown = [message for shot in shots.values() for message in shot]
    prompts = [model.render([talk[0], *shown, talk[1]], for_reply=True) for talk in held_out]
    encoded = batches(list(map(model.encode, prompts)), 16)
    replies = [reply.text for batch in encoded for reply in model.complete(batch, 24)]
    pairs = list(zip(replies, (talk[2]["content"] for talk in held_out), strict=True))
    for score in (is_valid, agreement):
        print(score.__name__, Estimate.of([score(*pair, SCHEMA) for pair in pairs]))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", type=Path)
    parser.add_argument("--prompted", action="store_true", help="score examples in the prompt")
    arguments = parser.parse_args()
    path = arguments.path
    if arguments.prompted:
        prompted(chats(path))
        return
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "chats.jsonl").write_text("\n".join(map(json.dumps, chats(path))))
        options = ["--data", "chats.jsonl", "--out", "adapter", "--schema", json.dumps(SCHEMA)]
        command = ["tune", "model", *options, "--against", "base", "--json"]
        subprocess.run([sys.executable, "-m", "stepwell", *command], cwd=scratch)


if __name__ == "__main__":
    main()
