import html
import http.client
import re

from PIL import Image

from clonespot.api.review.queue_page import PAGE_SIZE
from tests.support import images
from tests.support.review import get_case_id, get_text
from tests.support.stack import kill_component


def follow_link(session, page, label):
    return session.get(html.unescape(re.search(f'href="([^"]*)"[^>]*>{label}', page.text)[1]))


def test_search_matches_part_of_a_reference_or_an_id_across_decisions(tenant, sign_in):
    decided, undecided, percent = tenant.create_queue("shop/Shoe-17.jpg", "shop/shoe-18", "50%_off")
    clean = tenant.create_case("clean-shoe", images.CLEAN_PNG)
    session = sign_in("alice")
    session.decide(session.open_case(decided), "dismissed")

    def search(term, **parameters):
        return session.list_case_ids(reference=term, **parameters)

    assert search("SHOE-1", tab="none") == [undecided["id"], decided["id"]]
    assert search("shoe", decision="dismissed") == [decided["id"]]
    assert search("%") == search("_") == [percent["id"]] and search("\\") == []
    assert search(f" {decided['id'].upper()} ") == search(decided["id"][:13]) == [decided["id"]]
    assert search("clean-shoe") == search(clean["id"]) == [clean["id"]]
    decided_list = get_text(session.get("/review?decision=dismissed"))
    assert re.search(r"Dismissed by alice, \d\d \w+ \d{4} \d\d:\d\d UTC", decided_list)
    assert "a copy that the models missed" in get_text(session.open_case(clean))


def test_min_score_agrees_with_the_displayed_score(tenant, sign_in):
    shown_as_one, _ = (tenant.create_case(score=score) for score in (0.996, 0.994))
    assert sign_in().list_case_ids(min_score=1) == [shown_as_one["id"]]


def test_start_opens_the_strongest_case_from_any_page(tenant, sign_in):
    jobs, session = tenant.create_queue(*map(str, range(PAGE_SIZE + 1))), sign_in()
    second_page = follow_link(session, session.get("/review"), "Next page")
    assert session.list_case_ids(**second_page.url.params) == [jobs[-1]["id"]]
    assert get_case_id(follow_link(session, second_page, "Start")) == jobs[0]["id"]


def test_skipping_an_erased_job_opens_the_next_case(up, tenant, sign_in):
    _, second, third = tenant.create_queue(*"abc")
    session = sign_in()
    page = session.open_case(second)
    up.http.delete(f"/v1/jobs/{second['id']}")
    assert get_case_id(follow_link(session, page, "Skip")) == third["id"]


def test_decided_list_is_walked_from_the_latest_decision(tenant, sign_in):
    jobs, session = tenant.create_queue(*"abc"), sign_in()
    for job in (jobs[1], jobs[2], jobs[0]):
        session.decide(session.open_case(job), "confirmed")
    expected_ids = [jobs[index]["id"] for index in (0, 2, 1)]
    assert session.list_case_ids(decision="confirmed") == expected_ids
    page = session.get(f"/review/jobs/{expected_ids[0]}?decision=confirmed")
    assert get_case_id(follow_link(session, page, "Next")) == expected_ids[1]


def test_case_lists_every_flagged_page_of_a_tiff(tenant, sign_in):
    first, *rest = map(
        Image.fromarray,
        [
            images.make_forged_pixels(1),
            images.make_authentic_pixels(),
            images.make_forged_pixels(2),
        ],
    )
    job = tenant.create_case(
        "scan", images.encode_image(first, "TIFF", save_all=True, append_images=rest)
    )
    session = sign_in()
    text = get_text(session.get(f"/review/jobs/{job['id']}?frame=2"))
    assert "Showing page 3 of 3; 2 flagged Page 1 0.95 Page 3 0.95" in text
    report = session.get(f"/review/jobs/{job['id']}/report.html")
    assert re.findall(r"<h2>Page (\d)", report.text) == ["1", "3"]


def test_every_error_is_a_page_that_names_the_cause(up, tenant, sign_in):
    job, session = tenant.create_case(), sign_in()
    tiles = f"/review/jobs/{job['id']}/frames/0/tiles"
    for path, status, cause in (
        ("/review?min_score=x", 422, "min_score"),
        ("/review?reference=%00", 422, "reference"),
        ("/review?cursor=x", 422, "cursor"),
        ("/review/jobs/x", 422, "job_id"),
        ("/review/missing", 404, "no page at /review/missing"),
        ("/review/static/missing.js", 404, "no page at"),
        (f"{tiles}/image/3/0/0", 404, "no tile"),
        (f"{tiles}/image/1/1/0", 404, "no tile"),
        (f"{tiles}/source-1/1/0/0", 404, "no clone 1"),
    ):
        page = session.get(path)
        assert (page.status_code, page.headers["Content-Type"][:9]) == (status, "text/html")
        assert cause in get_text(page).lower() and "Back to the queue" in page.text

    connection = http.client.HTTPConnection(session.base_url.host, session.base_url.port)
    cookie = "; ".join(map("=".join, session.cookies.items()))
    connection.request(
        "POST", "/review/try", headers={"Cookie": cookie, "Content-Length": 3 * 2**30}
    )
    response = connection.getresponse()
    assert response.status == 413 and b'role="alert">The file is larger than' in response.read()
    connection.close()

    case_page = session.open_case(job)
    with kill_component(up, "postgres"):
        page = session.decide(case_page, "confirmed")
    assert page.status_code == 503
    assert all(text in get_text(page) for text in ("database", "note is kept", "Back to the case"))
