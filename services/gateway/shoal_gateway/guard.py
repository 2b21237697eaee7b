"""What a request must pass before it is looked at: the token, and the limit on its size."""

import hmac
from typing import Any

from pydantic_core import from_json
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from shoal_gateway.errors import ApiError, refusal

MAX_BODY_BYTES = 8 * 1024 * 1024


class RequireToken:
    """Wraps the whole application, so that a new route cannot forget it."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
        matches = hmac.compare_digest(given.strip().encode("latin-1"), self._token)
        if scope["path"] == "/healthz" or (matches and scheme.lower() == "bearer"):
            await self._app(scope, receive, send)
        else:
            answer = refusal(401, "the gateway needs its bearer token: check SHOAL_TOKEN")
            await answer(scope, receive, send)


async def read_body(request: Request, most: int) -> bytes:
    too_large = ApiError(413, f"this request's body may have {most} bytes at most")
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    body = bytearray()
    try:
        async for part in request.stream():
            body += part
            if len(body) > most:
                raise too_large
    except ClientDisconnect:
        raise ApiError(400, "the body was cut short") from None
    return bytes(body)


async def read_json(request: Request) -> Any:
    body = await read_body(request, MAX_BODY_BYTES)
    try:
        return from_json(body.decode("utf-8-sig"), allow_inf_nan=False)
    except ValueError as error:
        raise ApiError(400, f"not UTF-8 JSON: {error}") from None
