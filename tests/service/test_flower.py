import shutil

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from clonespot.workers.flower.handlers import RECENT_JOB_LIMIT
from tests.support.images import CLEAN_PNG, FORGED_PNG
from tests.support.stack import FLOWER_CREDENTIALS, kill_component, make_unique, wait_until

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def page():
    """A page that is logged in to Flower. A script error or a dialog fails the test."""
    if not CHROMIUM:
        pytest.skip("Chromium is not on PATH")
    expect.set_options(timeout=60_000)
    errors = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        username, password = FLOWER_CREDENTIALS
        page = browser.new_page(http_credentials={"username": username, "password": password})
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: errors.append(dialog) or dialog.dismiss())
        yield page
        browser.close()
    assert errors == []


def test_pages_show_the_backlog_failed_jobs_and_forged_jobs(cluster, page):
    cluster.start_api()
    origin = cluster.start_flower()
    for _ in range(20):
        cluster.submit_job(make_unique(CLEAN_PNG))
    forged, failed = cluster.submit_job(FORGED_PNG), cluster.submit_job(FORGED_PNG[:900])

    page.goto(f"{origin}/broker")
    expect(page.locator("#screen td")).to_contain_text(["screen", "22", "0", "22", "0"])
    page.goto(origin)
    expect(page.locator("[data-summary=screen]")).to_have_text("22")

    cluster.start("worker", concurrency=1)
    expect(page.locator("[data-summary=failed]")).to_have_text("1")
    expect(page.locator("[data-summary=screen]")).to_have_text("0")
    expect(page.locator("#workers-online")).to_have_text("1")
    cluster.execute_sql(
        "UPDATE jobs SET error_message = :text WHERE status = 'failed'", text=MARKUP
    )
    page.get_by_role("link", name="Failed jobs").click()
    rows = page.locator("#tasks-table tbody tr")
    expect(rows).to_have_count(1)
    expect(rows).to_contain_text(f"damaged_file: {MARKUP}")
    rows.locator(f"a[href$='{failed['id']}']").click()
    for text in (failed["id"], "FAILURE", f"damaged_file: {MARKUP}"):
        expect(page.locator(".task-details-card")).to_contain_text(text)

    cluster.wait_for_job(forged)
    page.goto(f"{origin}/tasks")
    page.get_by_role("searchbox").fill(forged["id"])
    rows.locator(f"a[href$='{forged['id']}']").click()
    expect(page.locator(".task-details-card")).to_contain_text("forged, score 0.95")


def test_api_finds_an_old_job_by_id_and_forgets_an_erased_one(up):
    job = up.wait_for_job(up.submit_job(make_unique(FORGED_PNG)))
    clean = up.wait_for_job(up.submit_job(make_unique(CLEAN_PNG)))
    assert wait_until(lambda: up.query_flower("/api/tasks"))[job["id"]]["state"] == "SUCCESS"
    assert clean["id"] not in up.query_flower(f"/api/tasks?limit={RECENT_JOB_LIMIT}")
    assert up.query_flower(f"/api/task/info/{clean['id']}")["result"].startswith("clean")
    up.http.delete(f"/v1/jobs/{job['id']}")
    assert job["id"] not in up.query_flower(f"/api/tasks?search={job['id']}")


def test_added_handlers_require_authentication(up):
    origin = f"http://127.0.0.1:{up.flower_port}"
    wait_until(lambda: up.query_flower("/summary"))
    for path in ("summary", "broker", "tasks/datatable", "task/1", "api/queues/length"):
        assert httpx.get(f"{origin}/{path}", trust_env=False).status_code == 401


def test_postgres_outage_is_a_503_instead_of_an_empty_queue(up):
    url = f"http://127.0.0.1:{up.flower_port}/api/queues/length"
    credentials = tuple(up.env["CLONESPOT_FLOWER_AUTH"].split(":"))
    wait_until(lambda: up.query_flower("/summary"))
    with kill_component(up, "postgres"):
        response = httpx.get(url, auth=credentials, trust_env=False)
    assert response.status_code == 503 and "Postgres is unavailable" in response.text
