"""Template rendering. Jinja escapes every value, and the CSP allows only same-origin scripts."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import partial
from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from clonespot.api.review import auth

# The one inline style that OpenSeadragon injects.
_VIEWER_STYLE_HASH = "'sha256-9xTiqzfwFaL2SGb1rmr8gysEwVVjIvqWAgmZgqFqpEE='"
_PAGE_POLICY = (
    f"img-src 'self'; style-src 'self' {_VIEWER_STYLE_HASH}; script-src 'self'; "
    "connect-src 'self'; form-action 'self'"
)
_CATEGORY_NAMES = {
    "panel": "Repeated panel",
    "mirror_effect": "Mirror effect",
    "inset": "Inset",
    "overlay": "Repeated overlay",
    "pattern": "Pattern",
}


def format_category(category: str) -> str:
    return _CATEGORY_NAMES[category]


def _format_timestamp(milliseconds: int) -> str:
    minutes, tenths = divmod(round(milliseconds / 100), 600)
    return f"{minutes}:{tenths / 10:04.1f}"


def _format_datetime(value: datetime, pattern: str = "%d %b %Y %H:%M") -> str:
    return f"{value.astimezone(UTC):{pattern}} UTC"


def _compute_union_box(boxes: Iterable[tuple[int, int, int, int]]) -> tuple[int, int, int, int]:
    corners = [(x, y, x + width, y + height) for x, y, width, height in boxes]
    lefts, tops, rights, bottoms = zip(*corners or [(0, 0, 1, 1)], strict=True)
    return min(lefts), min(tops), max(rights) - min(lefts), max(bottoms) - min(tops)


_environment = Environment(
    loader=PackageLoader("clonespot.api.review"),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_environment.filters.update(
    category=format_category,
    datetime=_format_datetime,
    json=partial(json.dumps, ensure_ascii=False),
    score="{:.2f}".format,
    timestamp=_format_timestamp,
    union_box=_compute_union_box,
)


def render_page(request: Request, template: str, status: int = 200, **context: Any) -> HTMLResponse:
    session = {"key": request.scope.get("auth"), "csrf_token": auth.compute_csrf_token(request)}
    return render_document(template, _PAGE_POLICY, session | context, status)


def render_document(
    template: str, policy: str, context: dict[str, Any], status: int = 200
) -> HTMLResponse:
    """`policy` holds the CSP directives for what the document may load; all else is blocked."""
    headers = {
        "Content-Security-Policy": f"default-src 'none'; {policy}; "
        "frame-ancestors 'none'; base-uri 'none'",
        "Referrer-Policy": "same-origin",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }
    html = _environment.get_template(f"{template}.html").render(context)
    return HTMLResponse(html.encode(errors="replace"), status, headers)
