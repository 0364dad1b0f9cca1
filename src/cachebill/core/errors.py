"""Errors whose message tells the user what is wrong and what to do."""


class CachebillError(Exception):
    """The job could not be done. The command line prints the message and exits with 2."""


class InputError(CachebillError, ValueError):
    """A record, body or argument cannot be read. Log readers report it and go on."""


class SettingsError(CachebillError):
    """`cachebill.toml` is wrong."""


class LedgerError(CachebillError):
    """The ledger cannot be opened, read or written."""


class LedgerLocked(LedgerError):
    """Another process was writing for longer than we could wait."""


class BudgetExceeded(CachebillError, RuntimeError):
    """A call was not sent, because a hard limit is used up. The message names the budget."""

    status_code = 402  # frameworks look at this to decide whether to retry
