"""Why a message gets a `rejected` event."""

from shoal.errors import ShoalError


class RefusalError(ShoalError):
    """Raised before the message has changed anything."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message
