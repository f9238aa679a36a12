"""What each mechanism costs, with the arithmetic, and the volume at which two cost the same."""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

from pydantic import BaseModel

from stepwell.improve.advice.situation import Prices, Situation

Reading = Literal["RAG", "long context"]

_MILLION = 1e6
_LEAST_A_MONTH = 1 / 12  # What is paid once is spread over a year.


@dataclass(frozen=True)
class Design:
    """How the text reaches the model, and whether the model is fine-tuned."""

    reading: Reading | None = None
    tuned: bool = False

    @property
    def name(self) -> str:
        parts = (self.reading, self.tuned and "fine-tuning")
        return " and ".join(part for part in parts if part) or "the prompt alone"

    def tokens_read(self, situation: Situation) -> int:
        extra = {"RAG": situation.retrieved_tokens, "long context": situation.corpus_tokens}
        return situation.query_tokens + (extra.get(self.reading or "") or 0)


RAG, LONG_CONTEXT, FINE_TUNING = Design("RAG"), Design("long context"), Design(tuned=True)


class Cost(BaseModel):
    name: str
    marginal: float
    """Of one more query."""
    fixed: float
    """Each month, whatever the volume."""
    monthly: float | None
    per_query: float | None
    """With its share of the fixed cost. Like `monthly`, it needs a volume."""
    arithmetic: list[str]


class BreakEven(BaseModel):
    volume: float | None
    """Queries a month. None if one of the two never costs more."""
    cheaper_below: str
    cheaper_above: str
    arithmetic: str


@dataclass(frozen=True)
class _Term:
    value: float
    text: str


def unknowns(design: Design, situation: Situation) -> list[str]:
    """What must be given before it can be priced."""
    needed = ["tuned_input", "tuned_output", "training", "training_tokens"] if design.tuned else []
    needed += ["corpus_tokens"] if design.reading == "long context" else []
    return situation.lacks(*needed) if situation.prices else ["--prices"]


def cost_of(design: Design, situation: Situation, *, retrains: bool = False) -> Cost | None:
    """What a design costs. With `retrains`, it is trained again whenever the facts change."""
    prices, volume = situation.prices, situation.volume
    if prices is None or unknowns(design, situation):
        return None
    each = _marginal(design, situation, prices)
    recurring = _fixed(design, situation, prices, retrains=retrains)
    marginal, fixed = sum(term.value for term in each), sum(term.value for term in recurring)
    lines = [f"a query: ({_sum(each)}) / 1,000,000 = {number(marginal / _MILLION)}"]
    marginal /= _MILLION
    lines += [f"fixed: {_sum(recurring)} = {number(fixed)} a month"] if recurring else []
    monthly = None if volume is None else fixed + volume * marginal
    if volume and monthly is not None:
        lines += [
            f"a month: {number(fixed)} + {number(volume)} * {number(marginal)} = {number(monthly)}"
        ]
    return Cost(
        name=design.name,
        marginal=marginal,
        fixed=fixed,
        monthly=monthly,
        per_query=None if volume is None else marginal + fixed / volume,
        arithmetic=lines,
    )


def break_evens(costs: list[Cost]) -> list[BreakEven]:
    return [_break_even(*pair) for pair in combinations(costs, 2)]


def number(value: float) -> str:
    """Five significant digits, and never an exponent."""
    places = max(4 - math.floor(math.log10(value)), 0) if value > 0 else 0
    text = f"{value:,.{places}f}"
    return text.rstrip("0").rstrip(".") if places else text


def _break_even(one: Cost, other: Cost) -> BreakEven:
    low, high = sorted((one, other), key=lambda cost: (cost.fixed, cost.marginal))
    if high.marginal >= low.marginal or high.fixed == low.fixed:
        return BreakEven(
            volume=None,
            cheaper_below=low.name,
            cheaper_above=low.name,
            arithmetic=f"{low.name} never costs more than {high.name}.",
        )
    volume = (high.fixed - low.fixed) / (low.marginal - high.marginal)
    return BreakEven(
        volume=volume,
        cheaper_below=low.name,
        cheaper_above=high.name,
        arithmetic=(
            f"{high.name} costs less than {low.name} above ({number(high.fixed)} - "
            f"{number(low.fixed)}) / ({number(low.marginal)} - {number(high.marginal)}) = "
            f"{number(volume)} queries a month."
        ),
    )


def _marginal(design: Design, situation: Situation, prices: Prices) -> list[_Term]:
    """The terms of what a million queries cost."""
    read, written = prices.input, prices.output
    if design.tuned:
        read, written = prices.tuned_input or 0, prices.tuned_output or 0
    terms = [_product(situation.query_tokens, "query", read)]
    if design.reading == "RAG":
        terms.append(_product(situation.retrieved_tokens, "retrieved", read))
        if prices.embedding:
            terms.append(_product(situation.query_tokens, "embedded", prices.embedding))
    if design.reading == "long context":
        cached = None if design.tuned else prices.cached_input
        label, price = ("corpus", read) if cached is None else ("cached", cached)
        terms.append(_product(situation.corpus_tokens or 0, label, price))
    return [*terms, _product(situation.answer_tokens, "answer", written)]


def _fixed(design: Design, situation: Situation, prices: Prices, *, retrains: bool) -> list[_Term]:
    changes, terms = max(situation.changes.a_month, _LEAST_A_MONTH), []
    if design.reading == "RAG":
        terms += [
            _Term(prices.index_month or 0, f"{number(prices.index_month or 0)} index"),
            _repeated(situation.corpus_tokens or 0, "embedded", prices.embedding or 0, changes),
        ]
    if design.tuned:
        times = changes if retrains else _LEAST_A_MONTH
        terms += [
            _Term(prices.hosting_month or 0, f"{number(prices.hosting_month or 0)} hosting"),
            _repeated(situation.training_tokens or 0, "trained", prices.training or 0, times),
        ]
    return [term for term in terms if term.value]


def _product(tokens: int, label: str, price: float) -> _Term:
    return _Term(tokens * price, f"{tokens:,} {label} * {number(price)}")


def _repeated(tokens: int, label: str, price: float, times: float) -> _Term:
    once = _product(tokens, label, price)
    text = f"{once.text} / 1,000,000 * {number(times)} times a month"
    return _Term(once.value / _MILLION * times, text)


def _sum(terms: list[_Term]) -> str:
    return " + ".join(term.text for term in terms)
