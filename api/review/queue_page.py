"""The list of cases."""

from typing import Any

from fastapi import APIRouter, Request, Response
from sqlalchemy import Connection

from clonespot.api.dependencies import get_api_key, get_services
from clonespot.api.review import auth, navigation
from clonespot.api.review.templating import render_page
from clonespot.api.schemas import encode_cursor
from clonespot.store import cases, claims, database, jobs

router = APIRouter()

PAGE_SIZE = 24
_TABS = {"none": "Undecided", "confirmed": "Confirmed", "dismissed": "Dismissed", "any": "All"}


@router.get("")
async def show_queue(
    request: Request, decided: navigation.ReviewId = None, exhausted: bool = False
) -> Response:
    """`exhausted` is set when the moderator asked for the next case and there was none."""
    filters, scope = navigation.parse_filters(request), get_api_key(request).scope
    after = navigation.parse_position(request, is_score=filters.lists_open_cases)

    def query_page(db: Connection) -> dict[str, Any]:
        database.set_statement_timeout(db)
        rows = cases.list_cases(db, scope, filters, PAGE_SIZE + 1, after)
        last = rows[PAGE_SIZE - 1] if len(rows) > PAGE_SIZE else None
        row_by_case = {row.case_id: row for row in rows[:PAGE_SIZE]}
        claimants = claims.get_claimants(db, list(row_by_case), auth.get_session_digest(request))
        page_jobs = jobs.load_jobs(db, list(row_by_case.values()))
        return {
            "cards": [(job, claimants.get(job.duplicate_of or job.id)) for job in page_jobs],
            "case_count": cases.count_cases(db, scope, filters),
            "next_page_query": last
            and navigation.build_query(filters, cursor=encode_cursor((last.sort_key, last.id))),
        }

    return render_page(
        request,
        "queue",
        **await get_services(request).database.run_in_transaction(query_page),
        **await navigation.load_navigation_context(request, filters, decided),
        tabs={
            decision: (label, navigation.build_query(filters, decision=decision))
            for decision, label in _TABS.items()
        },
        max_count=cases.MAX_COUNT,
        is_exhausted=exhausted and not filters.lists_decided_cases,
    )
