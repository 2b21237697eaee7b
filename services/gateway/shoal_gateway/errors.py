"""What the gateway refuses, and how it says so."""

from starlette.responses import JSONResponse

from shoal.errors import ShoalError


class ApiError(ShoalError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def refusal(status: int, message: str) -> JSONResponse:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return JSONResponse({"error": message}, status, headers)
