"""Sign-in with a `moderate` key, and sign-out."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from clonespot.api.dependencies import get_services
from clonespot.api.review import auth
from clonespot.api.review.templating import render_page
from clonespot.store import keys

router = APIRouter()

_MESSAGES = {
    "expired": "Your session has expired. Notes that you typed are kept.",
    "unsaved": "Your session has expired, so your last action was not recorded. "
    "Notes that you typed are kept. Sign in and repeat it.",
}


@router.get("/sign-in")
async def show_sign_in_form(request: Request) -> Response:
    return render_page(
        request, "sign-in", message=_MESSAGES.get(request.query_params.get("reason", ""))
    )


@router.post("/sign-in")
async def sign_in(request: Request) -> Response:
    auth.check_origin(request)
    database, form = get_services(request).database, await request.form(max_files=0)
    key = await database.run(keys.authenticate, str(form.get("key", "")).strip())
    if key is None:
        return render_page(request, "sign-in", 401, message="That key is unknown or revoked.")
    if key.role is not keys.Role.MODERATE:
        return render_page(request, "sign-in", 403, message="That key can submit, but not review.")
    response = RedirectResponse(auth.sanitize_next_url(request.query_params.get("next")), 303)
    response.set_cookie(
        auth.SESSION_COOKIE,
        await database.run(keys.create_session, key),
        path=auth.REVIEW_PATH,
        httponly=True,
        secure=request.headers.get("origin", str(request.url)).startswith("https:"),
    )
    return response


@router.post("/sign-out")
async def sign_out(request: Request) -> Response:
    auth.check_csrf(request, await request.form(max_files=0))
    await get_services(request).database.run(keys.delete_session, auth.get_session_secret(request))
    response = RedirectResponse(auth.SIGN_IN_PATH, 303)
    response.delete_cookie(auth.SESSION_COOKIE, path=auth.REVIEW_PATH)
    return response
