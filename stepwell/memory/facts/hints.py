"""Noticing text that belongs in a skill or in a run's state, not in memory."""

import re

_NUMBERED = re.compile(r"(?:^|\s)(?:step )?1[.):] .+?\s(?:step )?2[.):] .+?\s(?:step )?3[.):] ")
_IN_SEQUENCE = re.compile(r"\bfirst,? .+?\bthen\b.+?\b(?:then|finally|lastly)\b")
_HOW_TO = re.compile(r"^(?:how )?to \w+[^.,:]*[,:].+?\bthen\b")
_NOT_ORDERS = re.compile(r"\b(?:i|we|he|she|they|was|were|likes?|prefers?|favou?rites?|top)\b")
_PROGRESS = re.compile(
    r"\b(?:step|stage|batch|attempt|retry) #?\d+ ?(?:of|/) ?\d+"
    r"|\bstep #?\d+ (?:is |has )?(?:done|completed?|finished|failed|pending|in progress)\b"
    r"|\b(?:currently|now) (?:on|at) step\b"
    r"|\b(?:processed|migrated|uploaded) \d[\d,]* (?:of|out of) \d"
    r"|^(?:current step|next step|progress|status|retry count) ?[:=]"
)


def hint_for(text: str) -> str | None:
    start = " ".join(text[:600].lower().split())
    if _PROGRESS.search(start):
        return "This memory reads like the progress of a run. Keep that in the graph's state."
    ordered = any(pattern.search(start) for pattern in (_NUMBERED, _IN_SEQUENCE, _HOW_TO))
    if ordered and not _NOT_ORDERS.search(start):
        return "This memory reads like a procedure. Make it a skill, which is versioned and tested."
    return None
