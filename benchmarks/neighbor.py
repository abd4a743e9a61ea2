"""A hostile owner, for the soak and recovery benchmarks."""

from contextlib import contextmanager

from tests.support.http_server import HANG
from tests.support.images import CLEAN_PNG
from tests.support.stack import build_auth_headers, make_unique, wait_until

OWNER = "hostile"
HANGING_URLS, HANGING_WEBHOOKS = 100, 300


def build_allow_list_env(http_server):
    return {"CLONESPOT_ALLOWED_URLS": f"{http_server.origin}/allowed", "no_proxy": "127.0.0.1"}


@contextmanager
def run_hostile_neighbor(up, http_server):
    """Within the block, one owner's downloads and webhooks hang on `http_server`."""
    headers = build_auth_headers(up.create_key(OWNER))
    for _ in range(HANGING_WEBHOOKS):
        up.submit_job(make_unique(CLEAN_PNG), headers, webhook_url=http_server.add_url(HANG))
    wait_until(lambda: not up.execute_sql("SELECT FROM work LIMIT 1"))
    items = [{"url": (url := http_server.add_url(HANG))}] * HANGING_URLS
    up.http.post("/v1/jobs/batch", json={"items": items}, headers=headers).raise_for_status()
    wait_until(lambda: http_server.requests[url])
    try:
        yield
    finally:
        erase_jobs = "DELETE FROM jobs WHERE owner = :owner RETURNING id"
        job_ids = wait_until(lambda: up.execute_sql(erase_jobs, owner=OWNER))
        up.execute_sql(
            "INSERT INTO erasures (job_id) SELECT unnest(:ids)", ids=[row.id for row in job_ids]
        )
        http_server.release()
