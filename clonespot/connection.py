"""HTTP requests with retries. Imports are minimal, so that `clonespot status` starts fast."""

import time
from typing import Any, Self

import httpx2

TIMEOUT_SECONDS = 120


class ApiError(Exception):
    """`code` is the problem's stable code, or `unreachable`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class Connection:
    """Retries a 429 indefinitely, and an outage until the retry timeout, `patience` seconds."""

    def __init__(self, url: str, api_key: str, patience: float = 120) -> None:
        self.patience = patience
        self._failing_since: float | None = None
        base_url = httpx2.URL(url)
        self._http = httpx2.Client(
            base_url=base_url,
            headers={"Authorization": f"Bearer {api_key}"},
            timeout=httpx2.Timeout(TIMEOUT_SECONDS, connect=5),
            verify=base_url.scheme == "https",  # loading certificates is slow, and http needs none
            trust_env=base_url.host not in ("127.0.0.1", "localhost"),  # no proxy for loopback
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def request(self, method: str, url: str, **options: Any) -> httpx2.Response:
        while True:
            try:
                response = self._http.request(method, url, **options)
            except httpx2.TransportError as error:
                address = self._http.base_url.copy_with(username=None, password=None)
                self._sleep_or_raise(ApiError("unreachable", f"cannot reach {address}: {error}"), 1)
                continue
            retry_after = response.headers.get("Retry-After", "")
            delay_seconds = int(retry_after) if retry_after.isdecimal() else 1
            if response.status_code in (408, 502, 503, 504):
                self._sleep_or_raise(_to_api_error(response), delay_seconds)
                continue
            self._failing_since = None
            if response.is_success:
                return response
            if response.status_code != 429:
                raise _to_api_error(response)
            time.sleep(delay_seconds)

    def _sleep_or_raise(self, error: ApiError, delay_seconds: float) -> None:
        """The retry timeout applies per outage, not per request."""
        failing_since = self._failing_since = self._failing_since or time.monotonic()
        if time.monotonic() - failing_since >= self.patience:
            raise error
        time.sleep(delay_seconds)


def _to_api_error(response: httpx2.Response) -> ApiError:
    if response.headers.get("Content-Type") == "application/problem+json":
        return ApiError(response.json()["code"], response.json()["detail"])
    return ApiError("http_error", f"the server returned status {response.status_code}")
