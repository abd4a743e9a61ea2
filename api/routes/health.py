"""Probes and metrics. They need no key, and expose no data of any job."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from clonespot.api import metrics
from clonespot.api.dependencies import get_services
from clonespot.api.errors import describe_errors
from clonespot.store import database, schema

router = APIRouter()


@router.get("/healthz", name="alive")
async def check_liveness() -> dict[str, str]:
    """Liveness: the process is running."""
    return {"status": "ok"}


@router.get("/readyz", responses=describe_errors(503), name="ready")
async def check_readiness(request: Request) -> dict[str, str]:
    """Readiness: Postgres and the storage are writable; Redis is not needed."""
    services = get_services(request)
    await services.database.run(schema.check_revision)
    await services.database.run_in_transaction(database.check_writable)
    await services.storage_executor.call(services.storage.check_writable)
    return {"status": "ok"}


@router.get("/metrics", response_class=PlainTextResponse, responses=describe_errors(503))
async def get_metrics(request: Request) -> Response:
    """Metrics in the Prometheus text format."""
    content = await get_services(request).database.run(metrics.render_metrics)
    return Response(content, media_type=CONTENT_TYPE_LATEST)
