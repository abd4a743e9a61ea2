"""The FastAPI application factory."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import APIRouter, Depends, FastAPI
from fastapi.responses import RedirectResponse
from fastapi.security import HTTPBearer

from clonespot.api.dependencies import Services
from clonespot.api.errors import HANDLED_ERRORS, describe_errors
from clonespot.api.executors import STORAGE_THREADS, DatabaseExecutor, TimeoutExecutor
from clonespot.api.listener import JobCompletionListener
from clonespot.api.middleware import RequestGuardMiddleware
from clonespot.api.rate_limit import RateLimiter
from clonespot.api.rendering import Renderer
from clonespot.api.review import report
from clonespot.api.review import routes as review_routes
from clonespot.api.review.errors import handle_error
from clonespot.api.routes import frames, health, jobs, submit
from clonespot.errors import UserError
from clonespot.queue.notifier import WorkerNotifier
from clonespot.queue.sweeper import Sweeper
from clonespot.settings import Settings
from clonespot.storage import open_storage
from clonespot.store import schema
from clonespot.store.database import create_engine
from clonespot.url_policy import UrlAllowList

root_router = APIRouter(include_in_schema=False)


@root_router.get("/")
async def redirect_to_docs() -> RedirectResponse:
    return RedirectResponse("docs")


def create_app(settings: Settings, on_schema_mismatch: Callable[[UserError], None]) -> FastAPI:
    url_policy = UrlAllowList(settings.allowed_urls, settings.storage_url)
    database = DatabaseExecutor(settings.require("database_url"))
    background_engine = create_engine(settings.require("database_url"))
    storage = open_storage(settings.require("storage_url"))
    notifier = WorkerNotifier(settings.require("redis_url"))
    listener = JobCompletionListener(background_engine, on_disconnect=database.reset_pool)
    schema.check_revision_if_reachable(background_engine)
    storage.create()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        app.state.services = Services(
            settings=settings,
            url_policy=url_policy,
            database=database,
            storage_executor=TimeoutExecutor("storage", STORAGE_THREADS),
            storage=storage,
            rate_limiter=RateLimiter(settings.rate_per_second, settings.rate_burst),
            notifier=notifier,
            completion_listener=listener,
            renderer=Renderer(),
        )
        Sweeper(background_engine, notifier, settings.lease_seconds, on_schema_mismatch).start()
        listener.start()
        yield

    app = FastAPI(
        title="clonespot",
        summary="Finds regions of an image or a video that were copied from elsewhere in it.",
        version=version("clonespot"),
        lifespan=lifespan,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys((*HANDLED_ERRORS, Exception), handle_error),
    )
    bearer_scheme = Depends(HTTPBearer(auto_error=False))  # for OpenAPI; the middleware checks it
    for module in (submit, jobs, frames, report):
        app.include_router(
            module.router,
            prefix="/v1",
            dependencies=[bearer_scheme],
            responses=describe_errors(401, 422, 503),
        )
    for router in (health.router, review_routes.router, root_router):
        app.include_router(router)
    app.mount("/review/static", review_routes.StaticAssets())
    app.add_middleware(RequestGuardMiddleware)
    return app
