"""What a call to the cluster can raise."""

from shoal.errors import ShoalError


class GatewayError(ShoalError):
    """The gateway refused the call. `status` is that of HTTP."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class UnavailableError(GatewayError):
    """The gateway, or what it needs, did not answer in the time allowed for retries."""


class RejectedError(ShoalError):
    """The cluster answered with a `rejected` event, whose `reason` this keeps."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(f"{message} ({reason})")
        self.reason = reason
        self.message = message
