"""Session cookies and CSRF protection for the review pages."""

import hmac
import re
from urllib.parse import urlencode

from starlette.datastructures import FormData
from starlette.requests import HTTPConnection

from clonespot.api.errors import Problem
from clonespot.store.keys import hash_secret

REVIEW_PATH = "/review"
SIGN_IN_PATH = f"{REVIEW_PATH}/sign-in"
SESSION_COOKIE = "clonespot_session"
CSRF_FIELD = "csrf_token"
_CASE_PATH_PATTERN = f"{REVIEW_PATH}/jobs/[0-9a-f-]{{36}}"


def is_review_path(path: str) -> bool:
    return f"{path}/".startswith(f"{REVIEW_PATH}/")


def requires_session(path: str) -> bool:
    is_public = path == SIGN_IN_PATH or path.startswith(f"{REVIEW_PATH}/static/")
    return is_review_path(path) and not is_public


def get_session_secret(request: HTTPConnection) -> str:
    return request.cookies.get(SESSION_COOKIE, "")


def get_session_digest(request: HTTPConnection) -> bytes:
    return hash_secret(get_session_secret(request))


def get_case_path(request: HTTPConnection) -> str | None:
    """Return the path of the case page that `request` is for, or below."""
    match = re.match(_CASE_PATH_PATTERN, request.scope["path"])
    return match[0] if match else None


def build_sign_in_url(request: HTTPConnection) -> str:
    """Return the sign-in URL. `next` leads back to the page, and `reason` selects a message."""
    page_path = get_case_path(request) or REVIEW_PATH
    is_same_page = page_path == request.scope["path"] and request.url.query
    parameters = {"next": f"{page_path}?{request.url.query}" if is_same_page else page_path}
    if request.scope["method"] == "POST":
        parameters["reason"] = "unsaved"
    elif get_session_secret(request):
        parameters["reason"] = "expired"
    return f"{SIGN_IN_PATH}?{urlencode(parameters)}"


def sanitize_next_url(url: str | None) -> str:
    """Return `url` if it is a case or the queue, else the queue. This prevents open redirects."""
    is_page = re.fullmatch(rf"({_CASE_PATH_PATTERN}|{REVIEW_PATH})(\?[!-~]*)?", url or "")
    return is_page[0] if is_page else REVIEW_PATH


def compute_csrf_token(request: HTTPConnection) -> str:
    secret = get_session_secret(request).encode(errors="replace")
    return hmac.new(secret, b"form", "sha256").hexdigest()


def check_origin(request: HTTPConnection) -> None:
    """Reject cross-origin requests. SameSite cookies alone admit other ports of the same host."""
    fetch_site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if fetch_site:
        is_same_origin = fetch_site in ("same-origin", "none")
    else:
        is_same_origin = origin is None or origin.partition("://")[2] == request.headers.get("host")
    if not is_same_origin:
        raise Problem(403, "cross_site", "The form was submitted from another origin.")


def check_csrf(request: HTTPConnection, form: FormData) -> None:
    """Raise a 403 unless `form` is same-origin and carries the session's CSRF token."""
    check_origin(request)
    token = str(form.get(CSRF_FIELD)).encode(errors="replace")
    if not hmac.compare_digest(token, compute_csrf_token(request).encode()):
        detail = "The form belongs to an earlier session. Reload the page and try again."
        raise Problem(403, "cross_site", detail)
