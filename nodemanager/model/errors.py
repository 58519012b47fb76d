"""Errors, typed by what the caller does next. Every message is fit to show to an operator."""


class NodeManagerError(Exception):
    """A failure that is reported as one message, with no traceback."""


class InputError(NodeManagerError):
    """A file or an argument is wrong. The message names the file, the place and the cure."""


class SchedulerError(NodeManagerError):
    """A read of the scheduler failed, or a write may have been applied only in part. Read again."""


class StandingBy(SchedulerError):
    """The call was not made, because this daemon does not hold the lease. Nothing has failed."""


class JournalError(NodeManagerError):
    """The journal cannot be written or read. Report that and carry on."""


class CloudError(NodeManagerError):
    """A call's outcome is unknown. Repeat a launch with the same token, and count it as billed meanwhile."""


class Refused(CloudError):
    """The cloud answered, and this call changed nothing."""


class SoldOut(Refused):
    """The cloud has no capacity for the size. Try another zone or size."""


class QuotaReached(Refused):
    """The account's quota is used up. Ask for less, or wait until the fleet shrinks."""


class Denied(Refused):
    """The credentials or the launch settings are wrong. Wait, and tell the operator."""


class Throttled(Refused):
    """The cloud limits our rate of calls. Repeat the same call after `retry_after` seconds or more."""

    def __init__(self, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after
