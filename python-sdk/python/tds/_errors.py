"""What a call can fail with. No error holds a password."""


class Error(Exception):
    """The base of every error of tds."""

    def __str__(self) -> str:
        # The other arguments are there so that the error can cross to another process.
        return str(self.args[0]) if self.args else ""


class Invalid(Error, ValueError):
    """A URL, name, option or input cannot be used. Nothing was sent."""


class InvalidArguments(Invalid, TypeError):
    """The arguments do not fit the task's signature or annotations. Nothing was sent."""


class InvalidOutput(Error):
    """The task completed, with an output of another type than the one expected."""


class BrokerError(Error):
    """The broker could not be reached, or said no."""


class NotFound(Error, LookupError):
    """The task is unknown, or what an operator's call names does not exist."""


class OutputNotKept(Error):
    """The task completed, but it lacked the option `keep_output`, or its output was too large."""


class Unconfirmed(Error):
    """No confirm came within the timeout, from the broker or for an operator from a dispatcher."""

    def __init__(self, message: str, maybe_sent: bool) -> None:
        super().__init__(message, maybe_sent)
        self.maybe_sent = maybe_sent
        """Whether the task may run all the same, or the change be stored."""


class Partial(Error):
    """A call with many tasks or changes failed partway. Those after the confirmed may count too."""

    def __init__(self, message: str, confirmed: int) -> None:
        super().__init__(message, confirmed)
        self.confirmed = confirmed
        """How many, from the first, are safe in the broker."""


class Timeout(Error, TimeoutError):
    """No result, or no answer to a look-up, came in time. The task goes on, and you can ask again."""


class ResultLost(Error):
    """The queue for this process's handles was deleted or expired. The task is not affected."""


class Closed(Error):
    """The client or stream was closed during the wait."""
