"""Skills that are for the same requests, found from their words alone."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from stepwell.skills.reading.folder import SkillFolder
from stepwell.skills.routing.boundary import Boundary

_ALIKE = 0.6
# In a small library every word looks common. This many unseen skills steady the weights.
_PRIOR = 50
_EMPTY_WORDS = re.compile(
    r"an?|about|all|an[dy]|anything|are|as|asks?|assist\w*|at|be|by|can|do|does|everything|for|from"
    r"|general|handles?|has|have|help\w*|how|if|in|into|is|its?|me|misc\w*|my|needs?|of|on|or|our"
    r"|mentions?|please|requests?|skills?|some\w*|stuff|tasks?|that|the|their|them|they|things?|this|to"
    r"|use[drs]?|useful|users|various|wants?|what|when|whenever|with|working|you|your|[a-z]"
)
# Scripts without spaces are taken two characters at a time.
_WORD = re.compile(r"[\u3040-\u9fff]{1,2}|[^\W_]+")


def keywords(text: str) -> set[str]:
    words = (word for word in _WORD.findall(text.casefold()) if not _EMPTY_WORDS.fullmatch(word))
    return {re.sub(r"(?<=\w{3})(?:ing|ed|es|e|s)$", "", word) for word in words}


def overlaps(skills: Sequence[SkillFolder]) -> dict[str, str]:
    """For each skill that has a rival, a hint that names the closest."""
    boundaries = [Boundary.of(skill.name, skill.description, skill.manifest) for skill in skills]
    hints = {}
    for at, rival in _closest([keywords(" ".join(b.inside[1:])) for b in boundaries]).items():
        one, other = skills[at], skills[rival]
        if not (boundaries[at].outside or boundaries[rival].outside):
            hints[one.name] = _hint(other.name, "describes much the same requests")
    holders = defaultdict(list)
    for skill in skills:
        for example in {" ".join(text.casefold().split()) for text in skill.manifest.examples}:
            holders[example].append(skill.name)
    for example, names in sorted(holders.items()):
        for name in names if len(names) > 1 else ():
            rival_name = names[1] if name == names[0] else names[0]
            hints[name] = _hint(rival_name, f"also has the example {example!r:.80}")
    return hints


def _hint(rival: str, reason: str) -> str:
    return (
        f"Overlapping boundary: skill {rival!r} {reason}. Merge the two, or tell them apart with "
        "counter_examples in skill.toml."
    )


def _closest(documents: Sequence[set[str]]) -> dict[int, int]:
    """Each document's most similar other, by the cosine of their words weighted by rarity."""
    holders = defaultdict(list)
    for at, words in enumerate(documents):
        for word in words:
            holders[word].append(at)
    postings = {word: np.array(held) for word, held in holders.items()}
    weights = {
        word: math.log((len(documents) + _PRIOR) / len(held)) ** 2 for word, held in holders.items()
    }
    lengths = np.sqrt([sum(weights[word] for word in words) or 1 for words in documents])
    closest = {}
    for at, words in enumerate(documents):
        shared = np.zeros(len(documents))
        for word in words:
            shared[postings[word]] += weights[word]
        shared[at] = 0
        similarity = shared / (lengths * lengths[at])
        if similarity.max() >= _ALIKE:
            closest[at] = int(similarity.argmax())
    return closest
