"""The allow-list for download and webhook URLs.

HTTP URLs are parsed by httpx2, which also requests them, so check and request cannot disagree.
"""

import re
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import httpx2

from clonespot.errors import UserError

_DEFAULT_PORTS = {"http": 80, "https": 443}
# Each of these is path traversal on some server: `..`, `..;x`, `a\..\b`, `%2e%2e`, `..%2f`.
_PATH_TRAVERSAL = re.compile(r"(^|[/\\])\.\.[\s.]*($|[/\\;?#\0])")
_S3_URL = re.compile(r"s3://([a-z0-9][a-z0-9._-]*)(?:/(.*))?", re.IGNORECASE | re.ASCII | re.DOTALL)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")


class ParsedUrl(NamedTuple):
    origin: str
    path_segments: tuple[str, ...]

    def is_under(self, prefix: ParsedUrl) -> bool:
        leading_segments = self.path_segments[: len(prefix.path_segments)]
        return self.origin == prefix.origin and leading_segments == prefix.path_segments


def parse_url(text: str) -> ParsedUrl:
    """Normalize `text`, or raise ValueError with a predicate that completes "the URL ..."."""
    try:
        url = httpx2.URL(text)
        host, port = url.raw_host.decode(), url.port
    except httpx2.InvalidURL, ValueError:
        raise ValueError("cannot be parsed") from None
    if url.scheme not in _DEFAULT_PORTS or not host:
        raise ValueError("must begin with http:// or https:// and a host")
    if url.userinfo:
        raise ValueError("must not contain a user name or password")
    path = url.raw_path.decode().partition("?")[0]  # httpx2 has resolved literal `.` and `..`
    if _PATH_TRAVERSAL.search(unquote(unquote(unquote(path)))):
        raise ValueError("contains an encoded `..` in its path")
    origin = f"{url.scheme}://{host}:{_DEFAULT_PORTS[url.scheme] if port is None else port}"
    return ParsedUrl(origin, tuple(map(unquote, path.split("/")[1:])))


def is_s3_url(text: str) -> bool:
    return text[:3].lower() == "s3:"


def split_s3_url(text: str) -> tuple[str, str]:
    """Return the bucket and the key. As in the AWS CLI, the key is not percent-decoded."""
    if not (match := _S3_URL.fullmatch(text)):
        raise ValueError("must have the form s3://BUCKET/KEY")
    return match[1], match[2] or ""


class UrlAllowList:
    """Prefixes match whole path segments: `/media` allows `/media/1` but not `/media-private`.

    The service's own `storage_url` is never allowed, since it holds every owner's uploads.
    """

    def __init__(self, comma_separated_prefixes: str, storage_url: str | None = None) -> None:
        entries = filter(None, map(str.strip, comma_separated_prefixes.split(",")))
        try:
            self._prefixes = [_parse_prefix(entry) for entry in entries]
        except ValueError as error:
            raise UserError(f"CLONESPOT_ALLOWED_URLS: each prefix {error}") from None
        storage = urlsplit(storage_url or "")
        self._storage_prefix = ParsedUrl(
            f"{storage.scheme}://{storage.netloc.lower()}",
            tuple(filter(None, unquote(storage.path).split("/"))),
        )

    def __bool__(self) -> bool:
        return bool(self._prefixes)

    def get_rejection_reason(self, text: str) -> str | None:
        """Check a download URL. Return a predicate that completes "the URL ...", or None."""
        return self._check_url(text, _parse_s3_object_url if is_s3_url(text) else parse_url)

    def get_http_rejection_reason(self, text: str) -> str | None:
        """Check a webhook URL or a redirect's target, which cannot be an s3:// URL."""
        return self._check_url(text, parse_url)

    def _check_url(self, text: str, parse: Callable[[str], ParsedUrl]) -> str | None:
        try:
            url = parse(text)
        except ValueError as error:
            return str(error)
        if not any(url.is_under(prefix) for prefix in self._prefixes):
            return "matches no prefix in the server's CLONESPOT_ALLOWED_URLS"
        if url.is_under(self._storage_prefix):
            return "is in the service's own media storage"
        return None


def _parse_s3_url(text: str) -> ParsedUrl:
    bucket, key = split_s3_url(text)
    segments = tuple(key.split("/"))
    # S3 clients and servers normalize these in different ways.
    if "" in segments[:-1] or "." in segments or _PATH_TRAVERSAL.search(unquote(unquote(key))):
        raise ValueError("must not contain an empty, `.` or `..` segment")
    if _CONTROL_CHARACTER.search(key):
        raise ValueError("must not contain a control character")
    return ParsedUrl(f"s3://{bucket.lower()}", segments)


def _parse_s3_object_url(text: str) -> ParsedUrl:
    url = _parse_s3_url(text)
    if not url.path_segments[-1]:
        raise ValueError("must name an object, not a bucket or a prefix")
    return url


def _parse_prefix(text: str) -> ParsedUrl:
    origin, segments = _parse_s3_url(text) if is_s3_url(text) else parse_url(text)
    if re.search(r"[?#*]", text):
        raise ValueError("must not contain `?`, `#` or `*`")
    return ParsedUrl(origin, segments if segments[-1] else segments[:-1])
