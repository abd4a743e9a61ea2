"""The routes and the static files under `/review`."""

from fastapi import APIRouter, Response
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

from clonespot.api.review import auth, case_page, images, queue_page, report, sign_in, uploads

router = APIRouter(include_in_schema=False)
for module in (sign_in, queue_page, case_page, images, report, uploads):
    router.include_router(module.router, prefix=auth.REVIEW_PATH)


class StaticAssets(StaticFiles):
    """Browsers revalidate these files, so that no stale script meets an upgraded page."""

    def __init__(self) -> None:
        super().__init__(packages=[("clonespot.api.review", "static")])

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers["Cache-Control"] = "no-cache"
        return response
