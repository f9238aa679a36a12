"""A LoRA adapter on SmolLM2-135M-Instruct, which is to label CLINC150 requests in JSON.

    python bench/tune_model.py PATH/clinc150_full.json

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


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", type=Path)
    path = parser.parse_args().path
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "chats.jsonl").write_text("\n".join(map(json.dumps, chats(path))))
        options = ["--data", "chats.jsonl", "--out", "adapter", "--schema", json.dumps(SCHEMA)]
        command = ["tune", "model", *options, "--against", "base", "--json"]
        subprocess.run([sys.executable, "-m", "stepwell", *command], cwd=scratch)


if __name__ == "__main__":
    main()
