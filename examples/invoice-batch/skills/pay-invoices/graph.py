"""Pay a batch of invoices. Use when suppliers' invoices are due."""

import operator
from datetime import timedelta
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph
from langgraph.types import RetryPolicy, Send

from stepwell import ask, effect, effect_key

from . import bank

LIMIT_CENTS = 100_000


class Invoice(TypedDict):
    number: str
    supplier: str
    cents: int


class Batch(TypedDict):
    invoices: list[Invoice]


class Report(TypedDict):
    paid: Annotated[dict[str, str], operator.or_]
    unpaid: Annotated[dict[str, str], operator.or_]


class State(Batch, Report): ...


@effect(idempotent=True)
async def transfer(invoice: Invoice) -> str:
    return await bank.transfer(invoice["supplier"], invoice["cents"], key=effect_key())


def fan_out(state: Batch) -> list[Send]:
    """One step an invoice, so each is retried and approved alone. A second copy is left out."""
    distinct = {name_of(invoice): invoice for invoice in state["invoices"]}
    return [Send("pay", invoice) for invoice in distinct.values()]


async def pay(invoice: Invoice) -> Report:
    name = name_of(invoice)
    question = f"Pay {invoice['cents'] / 100:,.2f} for {name}?"
    if invoice["cents"] > LIMIT_CENTS and not ask(
        question, schema=bool, timeout=timedelta(days=3), default=False
    ):
        return {"paid": {}, "unpaid": {name: "not approved"}}
    try:
        return {"paid": {name: await transfer(invoice)}, "unpaid": {}}
    except bank.RefusedError as refusal:  # One bad invoice must not fail the batch.
        return {"paid": {}, "unpaid": {name: str(refusal)}}


def name_of(invoice: Invoice) -> str:
    return f"{invoice['supplier']} {invoice['number']}"


graph = StateGraph(State, input_schema=Batch, output_schema=Report)
graph.add_node(pay, retry_policy=RetryPolicy(max_attempts=5, retry_on=ConnectionError))
graph.add_conditional_edges(START, fan_out, ["pay"])
