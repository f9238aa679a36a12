"""A stand-in that moves no money. Put your bank's client here, and pass `key` on to it."""


class RefusedError(Exception):
    """The bank will not make this transfer, however often it is asked."""


async def transfer(to: str, cents: int, *, key: str) -> str:
    """The same key again must give the first transfer's receipt, and pay nothing."""
    if cents <= 0:
        raise RefusedError("the amount is not positive")
    return f"receipt-{key[:8]}"
