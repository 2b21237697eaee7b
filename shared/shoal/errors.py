"""The errors that Shoal reports to people."""


class ShoalError(Exception):
    """Something went wrong that the message explains without a traceback."""


class NewerFormatError(ShoalError):
    """Data was written by a later release."""

    def __init__(self, what: str, found: object, known: int) -> None:
        super().__init__(
            f"{what} has format version {found}, and this release reads up to {known}: "
            "upgrade Shoal on this machine"
        )
