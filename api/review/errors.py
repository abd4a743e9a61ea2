"""The application's exception handler."""

from fastapi import Request, Response

from clonespot.api.errors import to_problem
from clonespot.api.review import auth
from clonespot.api.review.templating import render_page


async def handle_error(request: Request, error: Exception) -> Response:
    """Respond with an HTML page under `/review`, and with a problem document elsewhere."""
    problem = to_problem(error)
    document, path = problem.document, request.scope["path"]
    if not auth.is_review_path(path):
        return problem.to_response()
    if document.detail == document.title and document.status in (404, 405):  # from the router
        document.detail = f"there is no page at {path}"
    case_path = auth.get_case_path(request)
    is_decision = request.method == "POST" and path == case_path
    response = render_page(
        request,
        "error",
        document.status,
        problem=document,
        case_url=None if document.status == 404 else case_path,
        is_unsaved_decision=is_decision and document.status != 404,
    )
    response.headers.update(problem.headers or {})
    return response
