"""Authentication, rate limits and body size limits, checked before a request's body is read."""

import asyncio
import time
from functools import partial

from starlette.requests import HTTPConnection, Request
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from clonespot.api.dependencies import Services
from clonespot.api.errors import HANDLED_ERRORS, Problem
from clonespot.api.review import auth
from clonespot.api.review.errors import handle_error
from clonespot.media.probe import check_file_size
from clonespot.store import keys

FORM_OVERHEAD_BYTES = 2**20
# A stalled upload would otherwise hold its connection and its temporary files forever.
READ_TIMEOUT_SECONDS = 30
_UPLOAD_PATHS = ("/v1/jobs", "/review/try")
_BATCH_PATH = "/v1/jobs/batch"
_MAX_BODY_BYTES_BY_PATH = {_BATCH_PATH: 16 * 2**20}
_DEFAULT_MAX_BODY_BYTES = 64 * 1024


class RequestGuardMiddleware:
    """These checks cannot be dependencies, because FastAPI reads the body before it runs those."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._api_key_cache: dict[str, tuple[keys.ApiKey, float]] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, path = HTTPConnection(scope), scope["path"]
        services: Services = request.app.state.services
        try:
            if f"{path}/".startswith("/v1/"):
                scope["auth"] = await self._authenticate_request(services, request)
            elif auth.requires_session(path):
                secret = auth.get_session_secret(request)
                scope["auth"] = await services.database.run(keys.authenticate_session, secret)
                if scope["auth"] is None:
                    redirect = RedirectResponse(auth.build_sign_in_url(request), 303)
                    return await redirect(scope, receive, send)
            byte_count = int(request.headers.get("content-length", 0))
            _check_body_size(path, byte_count)
            if scope["method"] == "POST" and path in (*_UPLOAD_PATHS, _BATCH_PATH):
                _check_can_submit(scope["auth"])
                if path != _BATCH_PATH:  # a batch is charged per item, after it is parsed
                    services.rate_limiter.acquire(scope["auth"].owner)
                if byte_count > FORM_OVERHEAD_BYTES:  # a smaller body is buffered in memory
                    check = partial(services.storage.check_free_space, byte_count)
                    await services.storage_executor.call(check)
        except HANDLED_ERRORS as error:
            response = await handle_error(Request(scope), error)
            return await response(scope, receive, send)
        await self._app(scope, _limit_body(path, receive), send)

    async def _authenticate_request(
        self, services: Services, request: HTTPConnection
    ) -> keys.ApiKey:
        header, now = request.headers.get("authorization", ""), time.monotonic()
        key, expires_at = self._api_key_cache.get(header, (None, 0))
        if key and now < expires_at:
            return key
        scheme, _, secret = header.partition(" ")
        if scheme.lower() != "bearer":
            detail = "send an API key as `Authorization: Bearer KEY`"
        elif key := await services.database.run(keys.authenticate, secret.strip()):
            entries = self._api_key_cache.items()
            self._api_key_cache = {name: entry for name, entry in entries if now < entry[1]}
            self._api_key_cache[header] = (key, now + keys.KEY_CACHE_SECONDS)
            return key
        else:
            detail = "the API key is unknown or revoked"
        raise Problem(401, "unauthorized", detail, {"WWW-Authenticate": "Bearer"})


def _check_can_submit(key: keys.ApiKey) -> None:
    if not key.can_submit:
        detail = "this key's scope excludes its own owner, so it could not read a job it submits"
        raise Problem(403, "forbidden", detail)


def _check_body_size(path: str, byte_count: int) -> None:
    if path.removesuffix("/") in _UPLOAD_PATHS:
        check_file_size(byte_count - FORM_OVERHEAD_BYTES)
    elif byte_count > (max_bytes := _MAX_BODY_BYTES_BY_PATH.get(path, _DEFAULT_MAX_BODY_BYTES)):
        raise Problem(413, "body_too_large", f"the body is larger than {max_bytes >> 10:,} KiB")


def _limit_body(path: str, receive: Receive) -> Receive:
    """Wrap `receive` to enforce the read timeout, and the size limit without Content-Length."""
    byte_count, has_more_body = 0, True

    async def receive_within_limits() -> Message:
        nonlocal byte_count, has_more_body
        try:
            # After the body, `receive` waits for a disconnect, which may take any time.
            async with asyncio.timeout(READ_TIMEOUT_SECONDS if has_more_body else None):
                message = await receive()
        except TimeoutError:
            detail = f"no request data arrived for {READ_TIMEOUT_SECONDS:g} s"
            raise Problem(408, "request_timeout", detail, {"Connection": "close"}) from None
        byte_count += len(message.get("body", b""))
        has_more_body = message.get("more_body", False)
        _check_body_size(path, byte_count)
        return message

    return receive_within_limits
