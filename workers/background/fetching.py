"""Downloads one http, https or s3 URL to a file."""

import asyncio
import ssl
from functools import cache
from typing import IO

import httpx2
from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import S3Store

from clonespot.media import probe
from clonespot.media.errors import MediaError
from clonespot.storage.s3 import BLOCK_BYTES, create_s3_store
from clonespot.url_policy import UrlAllowList, is_s3_url, split_s3_url
from clonespot.workers.background.loop import format_error

MAX_REDIRECTS = 5


class TransientFetchError(MediaError):
    """A server or network error that a retry may resolve."""


class UrlFetcher:
    def __init__(self, http: httpx2.AsyncClient, allow_list: UrlAllowList, timeout: float) -> None:
        self._http = http
        self._allow_list = allow_list
        self._timeout = timeout

    async def download(self, url: str, file: IO[bytes]) -> None:
        """Write the content of `url` to `file`. An OSError means that the local disk failed."""
        if reason := self._allow_list.get_rejection_reason(url):
            raise MediaError("url_not_allowed", f"the URL {reason}")
        download = _download_s3_object if is_s3_url(url) else self._download_http
        try:
            async with asyncio.timeout(self._timeout):
                await download(url, file)
        except TimeoutError:
            message = f"fetching the URL took more than {self._timeout:g} s"
            raise MediaError("fetch_timed_out", message) from None
        except Exception as error:
            # TLS errors are OSErrors too, and the HTTP client can leak them.
            if isinstance(error, MediaError | OSError) and not isinstance(error, ssl.SSLError):
                raise
            message = f"cannot fetch the URL: {format_error(error)}"
            raise TransientFetchError("fetch_failed", message) from None
        file.flush()  # a full disk must fail here, where it cannot be mistaken for a damaged file

    async def _download_http(self, url: str, file: IO[bytes]) -> None:
        headers = {"Accept-Encoding": "identity"}
        for _ in range(MAX_REDIRECTS + 1):
            async with self._http.stream("GET", url, headers=headers) as response:
                if response.next_request is None:
                    return await _write_body(response, file)
                url = str(response.next_request.url)
            if reason := self._allow_list.get_http_rejection_reason(url):
                raise MediaError("url_not_allowed", f"the redirect's target {reason}")
        raise MediaError("fetch_failed", f"the URL redirects more than {MAX_REDIRECTS} times")


async def _write_body(response: httpx2.Response, file: IO[bytes]) -> None:
    if (status := response.status_code) != 200:
        error_type = TransientFetchError if status >= 500 or status in (408, 429) else MediaError
        raise error_type("fetch_failed", f"the URL responded with status {status}")
    probe.check_file_size(int(response.headers.get("Content-Length", 0)))
    async for block in response.aiter_bytes():
        probe.check_file_size(file.tell() + len(block))
        file.write(block)


async def _download_s3_object(url: str, file: IO[bytes]) -> None:
    """Read in ranges, since the S3 client's timeout applies to a whole request.

    obstore's messages are not passed on: they contain the endpoint and the key, which jobs' errors
    and logs must not.
    """
    bucket, key = split_s3_url(url)
    store = _open_bucket(bucket)
    try:
        metadata = await store.head_async(key)
        probe.check_file_size(size := metadata["size"])
        for start in range(0, size, BLOCK_BYTES):
            byte_range = (start, min(start + BLOCK_BYTES, size))
            response = await store.get_async(
                key, options={"range": byte_range, "if_match": metadata["e_tag"]}
            )
            file.write(await response.bytes_async())
    except FileNotFoundError:
        raise MediaError("fetch_failed", "the S3 object does not exist") from None
    except PermissionDeniedError, UnauthenticatedError:
        message = "the worker's AWS credentials do not allow reading the S3 object"
        raise MediaError("fetch_failed", message) from None
    except BaseError as error:
        message = f"cannot read the S3 object: {type(error).__name__}"
        raise TransientFetchError("fetch_failed", message) from None


@cache  # bounded by the allow-list, which names every bucket
def _open_bucket(bucket: str) -> S3Store:
    return create_s3_store(f"s3://{bucket}")
