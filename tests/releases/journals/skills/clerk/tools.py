from . import ledger


def mail(what: str):
    """Send a letter."""
    return ledger.note(what)


def charge(what: str):
    """Take a payment."""
    return ledger.note(what)
