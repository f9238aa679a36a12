"""Reading a value out of a reply that is a sentence."""

import re


def word_after(label: str, text: str) -> str:
    found = re.search(rf"(?<!\w){re.escape(label)}([^\s,;\"'(){{}}]+)", text)
    if found is None:
        raise ValueError(f"The tool's reply has nothing after {label!r}. Has its wording changed?")
    return found[1].rstrip(".:")
