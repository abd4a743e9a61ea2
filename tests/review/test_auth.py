import httpx
import pytest

from clonespot.store import keys
from tests.support.images import FORGED_PNG
from tests.support.review import Tenant, get_field, get_text

FRAME_PATHS = ("thumbnail.jpg", "regions", "tiles/image/1/0/0", "tiles/difference-0/1/0/0")


@pytest.fixture
def client(up):
    with httpx.Client(base_url=up.env["CLONESPOT_URL"], trust_env=False, timeout=60) as client:
        yield client


def sign_in_with_key(client, key):
    assert client.post("/review/sign-in", data={"key": key}).status_code == 303
    return get_field(client.get("/review"), "csrf_token")


def list_case_paths(job):
    case_path = f"/review/jobs/{job['id']}"
    frame_paths = (f"{case_path}/frames/0/{path}" for path in FRAME_PATHS)
    return [case_path, f"{case_path}/report.html", *frame_paths]


def test_pages_require_a_valid_session_of_an_active_moderate_key(up, tenant, client):
    paths = ["/review", *list_case_paths(tenant.create_case())]

    def get_statuses():
        return {client.get(path).status_code for path in paths}

    for key, status in ((up.create_key(), 403), ("cs_wrong\0", 401)):
        assert client.post("/review/sign-in", data={"key": key}).status_code == status
    assert get_statuses() == {303} and client.post("/review/try").status_code == 303

    token = sign_in_with_key(client, key := tenant.create_moderator_key("alice"))
    cookies = dict(client.cookies)
    assert get_statuses() == {200} and key not in str(cookies)
    assert {client.get(path).headers["Cache-Control"] for path in paths} == {"no-store"}
    client.post("/review/sign-out", data={"csrf_token": token})
    client.cookies = cookies
    assert get_statuses() == {303}

    client.cookies.clear()
    sign_in_with_key(client, key)
    with up.engine.begin() as db:
        keys.revoke_key(db, keys.parse_key_id(key))
    assert get_statuses() == {303}


def test_cross_origin_forms_are_rejected(tenant, client, http_server):
    job, key = tenant.create_case(), tenant.create_moderator_key("alice")
    cross_origin_headers = ({"Origin": http_server.origin}, {"Sec-Fetch-Site": "same-site"})
    for headers in cross_origin_headers:
        assert client.post("/review/sign-in", data={"key": key}, headers=headers).status_code == 403
    valid_token = sign_in_with_key(client, key)
    attempts = [({}, ""), ({}, "é"), *((headers, valid_token) for headers in cross_origin_headers)]
    case_paths = [f"jobs/{job['id']}{suffix}" for suffix in ("", "/undo", "/claim")]
    for headers, token in attempts:
        form = {"decision": "confirmed", "csrf_token": token}
        for path in (*case_paths, "try", "sign-out"):
            files = {"file": FORGED_PNG} if path == "try" else None
            response = client.post(f"/review/{path}", data=form, files=files, headers=headers)
            assert response.status_code == 403
    assert tenant.get_decision(job) is None


def test_sign_in_returns_to_the_page_but_never_leaves_the_site(tenant, client, http_server):
    url = f"/review/jobs/{tenant.create_case()['id']}?kind=image"
    form = {"key": tenant.create_moderator_key("alice")}
    assert client.post(client.get(url).headers["Location"], data=form).headers["Location"] == url
    response = client.post("/review/sign-in", params={"next": http_server.origin}, data=form)
    assert response.headers["Location"] == "/review"


def test_scoped_key_reaches_no_other_owners_case(up, tenant, sign_in):
    second, outsider = Tenant(up), Tenant(up)
    visible_ids = {owner.create_case("shared-name")["id"] for owner in (tenant, second)}
    hidden = outsider.create_case("shared-name", score=1)
    session = sign_in("alice", second.owner)

    for parameters in ({}, {"decision": "any"}, {"reference": "shared"}):
        assert set(session.list_case_ids(**parameters)) == visible_ids
    assert len(session.list_case_ids(owner=second.owner)) == 1
    assert session.list_case_ids(owner=outsider.owner) == []
    assert session.list_case_ids(reference=hidden["id"]) == []
    assert hidden["id"] not in str(session.get("/review/next").url)
    assert {session.get(path).status_code for path in list_case_paths(hidden)} == {404}
    for suffix in ("", "/undo", "/claim"):
        path = f"/review/jobs/{hidden['id']}{suffix}"
        assert session.submit_form(path, decision="confirmed", review_id=1).status_code == 404
    assert outsider.get_decision(hidden) is None
    assert "Try a file" not in get_text(session.get("/review"))
    upload = {"data": {"csrf_token": session.csrf_token}, "files": {"file": FORGED_PNG}}
    assert session.post("/review/try", **upload).status_code == 403
