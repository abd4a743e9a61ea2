"""The query parameters that carry the queue's filters and the last decision from page to page."""

from typing import Annotated, Any
from urllib.parse import urlencode
from uuid import UUID

from fastapi import Query, Request
from pydantic import FiniteFloat, TypeAdapter

from clonespot.api.dependencies import get_api_key, get_services
from clonespot.api.schemas import decode_cursor, validate_fields
from clonespot.store import reviews
from clonespot.store.cases import CaseFilters, Position
from clonespot.store.pagination import UtcDatetime

ReviewId = Annotated[int | None, Query(ge=0, lt=2**63)]

_SCORE_POSITION = TypeAdapter(tuple[FiniteFloat, UUID])
_TIME_POSITION = TypeAdapter(tuple[UtcDatetime, UUID])


def parse_filters(request: Request) -> CaseFilters:
    """A search spans all decisions unless `decision` is given. `tab` is only a default."""
    given = {name: value.strip() for name, value in request.query_params.items() if value.strip()}
    default_decision = "any" if "reference" in given else given.get("tab", "none")
    return validate_fields(CaseFilters, {"decision": default_decision} | given)


def build_query(filters: CaseFilters, **parameters: object) -> str:
    """Return `?...` with `filters` and the `parameters` that are not None, or an empty string."""
    values = filters.model_dump(mode="json") | parameters
    if values["decision"] == ("any" if filters.reference else "none"):
        del values["decision"]
    query = urlencode({name: value for name, value in values.items() if value is not None})
    return f"?{query}" if query else ""


def parse_position(request: Request, is_score: bool) -> Position | None:
    if not (cursor := request.query_params.get("cursor")):
        return None
    adapter: TypeAdapter[Any] = _SCORE_POSITION if is_score else _TIME_POSITION
    return decode_cursor(cursor, adapter)


async def load_navigation_context(
    request: Request, filters: CaseFilters, decided: int | None
) -> dict[str, Any]:
    """Return template variables. `decided` is the id of a review to acknowledge."""
    acknowledged = None
    if decided:
        run = get_services(request).database.run
        acknowledged = await run(reviews.get_undoable_review, decided, get_api_key(request))
    return {"filters": filters, "filter_query": build_query(filters), "acknowledged": acknowledged}
