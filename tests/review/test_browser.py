import itertools
import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import images, videos
from tests.support.review import CHROMIUM, forge_image, make_texture, replace_clones

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")

MARKUP = '"><img src=x onerror=alert(1)></textarea><script>alert(2)</script>{{7*7}}'
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}
TEXT_FILE = {"name": "a", "mimeType": "text/plain", "buffer": b"text"}
DROP_FILES = """(files) => {
    const dataTransfer = new DataTransfer();
    for (const [name, hex] of files) {
        dataTransfer.items.add(new File([Uint8Array.fromHex(hex)], name));
    }
    dispatchEvent(new DragEvent("drop", { dataTransfer }));
}"""


@pytest.fixture(scope="module")
def chromium():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        yield browser
        browser.close()


@pytest.fixture
def open_page(chromium, up):
    """Sign in. A script error, a dialog, a CSP violation or an external request fails the test."""
    origin, errors, pages = up.env["CLONESPOT_URL"], [], []

    def create_page(key, path="/review", **options):
        page = chromium.new_page(base_url=origin, **options)
        pages.append(page)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: errors.append(dialog) or dialog.dismiss())
        page.on("console", lambda line: "Security Policy" in line.text and errors.append(line.text))
        page.on("request", lambda request: request.url.startswith(origin) or errors.append(request))
        page.goto(path)
        sign_in(page, key)
        return page

    yield create_page
    for page in pages:
        page.context.close()
    assert errors == []


def sign_in(page, key):
    page.get_by_label("A moderator's key").fill(key)
    press_and_navigate(page, "Enter")


def press_and_navigate(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)


def wait_until_armed(page):
    expect(page.get_by_role("button", name="Confirm")).to_be_enabled()


def decide(page, key):
    wait_until_armed(page)
    press_and_navigate(page, key)


def get_case_path(job):
    return f"/review/jobs/{job['id']}"


def capture_center(page, selector):
    """Return the displayed pixels around the center of an element."""
    pixels = images.decode_image(page.locator(selector).screenshot(scale="css")).astype(int)
    y, x = pixels.shape[0] // 2, pixels.shape[1] // 2
    return pixels[y - 30 : y + 30, x - 30 : x + 30]


def wait_for_center(page, selector, predicate):
    for _ in range(100):
        if predicate(pixels := capture_center(page, selector)):
            return pixels
    raise AssertionError(f"{selector} never showed the expected pixels")


def get_transforms(page):
    """Return the image-to-screen transform of each comparison pane."""
    groups = page.locator(".panes .overlay > g:first-child")
    return groups.evaluate_all("(all) => all.map((g) => g.getAttribute('transform'))")


def create_textured_case(tenant, *pastes):
    pixels = make_texture((1500, 1000))
    clones, mask_png = forge_image(pixels, *pastes)
    job = tenant.create_case("texture", images.encode_image(pixels, "BMP"))
    replace_clones(tenant.service, job, clones, mask_png)
    return job


def test_two_moderators_get_different_cases_and_cannot_overwrite_each_other(tenant, open_page):
    first = tenant.create_case(MARKUP, score=0.99, metadata=json.dumps(MARKUP))
    second, third = (tenant.create_case(score=score) for score in (0.9, 0.8))
    alice, bob = (open_page(tenant.create_moderator_key(name)) for name in ("alice", "bob"))
    for page, job in ((alice, first), (bob, second)):
        press_and_navigate(page, "s")
        assert job["id"] in page.url

    bob.goto(get_case_path(first))
    expect(bob.get_by_text("alice is reviewing this case")).to_be_visible()
    bob.get_by_label("Note").fill("a look-alike")
    bob.keyboard.press("Escape")
    alice.get_by_label("Note").fill(MARKUP)
    alice.keyboard.press("Escape")
    decide(alice, "c")
    expect(alice.locator("[data-decided-job]")).to_contain_text(f"You confirmed {MARKUP}")
    decide(bob, "d")
    expect(bob.get_by_role("alert")).to_contain_text("alice confirmed this case")
    expect(bob.get_by_label("Note")).to_have_value("a look-alike")
    expect(bob.locator(".notice.confirmed")).to_contain_text("Confirmed by alice")
    expect(bob.locator("p.verbatim")).to_have_text(MARKUP)
    assert [tenant.get_decision(job) for job in (first, second, third)] == ["confirmed", None, None]

    press_and_navigate(alice, "u")
    expect(alice.get_by_text("was undone")).to_be_visible()
    expect(alice.get_by_label("Note")).to_have_value(MARKUP)
    assert tenant.get_decision(first) is None


def test_repeated_keys_and_typing_decide_no_unseen_case(tenant, open_page):
    jobs = tenant.create_queue(*"abc")
    page = open_page(tenant.create_moderator_key("alice"), get_case_path(jobs[0]))
    # The events come from a timer in the page, so a slow test runner cannot space them out.
    page.add_init_script("""window.repeater = setInterval(() => document.body?.dispatchEvent(
        new KeyboardEvent("keydown", { key: "c", bubbles: true })), 300)""")
    decide(page, "c")
    expect(page.get_by_text("had only just opened")).to_be_visible()
    expect(page.locator("#viewer")).to_have_attribute("aria-busy", "false")
    page.wait_for_timeout(1500)
    page.evaluate("clearInterval(repeater)")
    wait_until_armed(page)

    press_keys = """(keys) => keys.forEach(([key, code]) => document.body.dispatchEvent(
        new KeyboardEvent("keydown", { key, code, bubbles: true })))"""
    page.evaluate(press_keys, [["d", "KeyD"], ["o", "KeyO"]])
    page.keyboard.type("ubled clouds")
    expect(page.get_by_label("Note")).to_have_value("doubled clouds")
    page.keyboard.press("Escape")
    assert [tenant.get_decision(job) for job in jobs] == ["confirmed", None, None]

    with page.expect_navigation():
        page.evaluate(press_keys, [["в", "KeyD"]])  # the D key on a Cyrillic layout
    assert [tenant.get_decision(job) for job in jobs] == ["confirmed", "dismissed", None]


def test_note_survives_another_segment_and_an_expired_session(up, tenant, open_page):
    frames = videos.generate_frames(6, [(0.5, 2), (4, 6)])
    job = tenant.create_case("clip", videos.encode_animation(frames, duration=100))
    page = open_page(key := tenant.create_moderator_key("alice"), get_case_path(job))
    page.keyboard.press("n")
    page.keyboard.type("both segments")
    segments = page.get_by_role("navigation").get_by_role("link")
    expect(segments).to_have_text([re.compile("0:00.5 to 0:02.0"), re.compile("0:04.0 to 0:06.0")])
    segments.last.click()
    expect(page.get_by_text("Showing 0:04.0")).to_be_visible()

    key_id = page.locator("body").get_attribute("data-key-id")
    up.execute_sql("UPDATE sessions SET expires_at = now() WHERE key_id = :id", id=key_id)
    decide(page, "c")
    expect(page.get_by_role("alert")).to_contain_text("was not recorded")
    sign_in(page, key)
    expect(page.get_by_role("alert")).to_contain_text("Your note was kept")
    decide(page, "c")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert up.get_job(job)["review"]["note"] == "both segments"
    assert page.evaluate("localStorage.length") == 0


def test_viewer_aligns_synchronizes_and_labels_outside_the_evidence(up, tenant, open_page):
    source = (300, 300)
    targets = [(700, 300), (880, 330), (760, 460)]
    job = create_textured_case(tenant, *((source, target, 80, 40, 1, True) for target in targets))
    repetition = {
        "category": "inset",
        "score": 1,
        "regions": [{"box": [900, 700, 300, 200], "area": 1}],
    }
    statement = "UPDATE frames SET repetitions = :value WHERE job_id = :id"
    up.execute_sql(statement, value=json.dumps([repetition]), id=job["id"])
    page = open_page(tenant.create_moderator_key("alice"), get_case_path(job))
    wait_until_armed(page)

    def assert_panes_match():
        target = wait_for_center(page, "#image-pane", lambda pixels: pixels.std() > 20)
        wait_for_center(page, "#source-pane", lambda pixels: np.abs(pixels - target).mean() < 4)

    assert_panes_match()
    page.keyboard.press("9")
    expect(page.get_by_label("Zoom level")).to_have_text("100%")
    page.locator("#source-pane").hover()
    page.mouse.wheel(0, -100)
    expect(page.get_by_label("Zoom level")).to_have_text("135%")
    transform_before = get_transforms(page)[0]
    page.keyboard.press("ArrowDown")
    left, right = get_transforms(page)
    assert left == right != transform_before
    page.keyboard.press("]")
    expect(page.locator("#image-figure")).to_contain_text("Target 2")
    assert_panes_match()

    page.keyboard.press("3")
    assert page.locator("#source-pane").bounding_box() == page.locator("#image-pane").bounding_box()
    assert page.evaluate("document.getElementById('source-figure').getAnimations().length") == 1
    page.keyboard.press("4")
    wait_for_center(page, "#source-pane", lambda pixels: pixels.mean() < 10)

    page.keyboard.press("1")
    labels = page.locator("#image-pane .label")
    expect(labels).to_have_text(["Source 1, 2, 3", "Target 1", "Target 2", "Target 3", "R1 Inset"])
    get_boxes = "(all) => all.map((element) => element.getBoundingClientRect().toJSON())"
    label_boxes = labels.locator("rect").evaluate_all(get_boxes)
    region_boxes = page.locator("#image-pane .outline").evaluate_all(get_boxes)
    pairs = [*itertools.combinations(label_boxes, 2), *itertools.product(label_boxes, region_boxes)]
    assert all(box["width"] > 0 for box in label_boxes)
    for a, b in pairs:
        assert min(a["right"], b["right"]) <= max(a["left"], b["left"]) or min(
            a["bottom"], b["bottom"]
        ) <= max(a["top"], b["top"])
    expect(page.get_by_label("Legend")).to_contain_text("Repetition")


def test_phone_shows_the_evidence_before_the_buttons_and_zooms_by_pinch(up, tenant, open_page):
    job = tenant.create_case("x" * 200)
    up.execute_sql("UPDATE clones SET direction_confidence = 0.55 WHERE job_id = :id", id=job["id"])
    page = open_page(tenant.create_moderator_key("alice"), **PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.get_by_role("link", name="Start").tap()
    wait_until_armed(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    expect(page.get_by_text("The direction is a guess")).to_be_visible()
    pane, button = (
        page.locator("#image-pane").bounding_box(),
        page.get_by_role("button", name="Confirm"),
    )
    assert pane["y"] + pane["height"] < button.bounding_box()["y"]

    zoom, session = page.get_by_label("Zoom level"), page.context.new_cdp_session(page)
    initial_percent = int(zoom.inner_text()[:-1])
    x, y = pane["x"] + pane["width"] / 2, pane["y"] + pane["height"] / 2
    for event_type, distance in (("touchStart", 20), *(("touchMove", d) for d in (30, 45, 60))):
        points = [{"x": x, "y": y + sign * distance} for sign in (-1, 1)]
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function("(percent) => parseInt(zoom.value) > 1.5 * percent", arg=initial_percent)
    button.tap()
    expect(page.get_by_role("button", name="Undo")).to_be_visible()


def test_every_dropped_file_is_submitted_or_gets_its_error(up, open_page):
    page = open_page(up.create_key(role="moderate"))
    files = {"<b>a.png": images.FORGED_PNG, "notes.txt": b"text", "b.png": images.CLEAN_PNG}
    page.evaluate(DROP_FILES, [(name, content.hex()) for name, content in files.items()])
    statuses = page.get_by_role("dialog").locator("li span")
    expect(statuses).to_have_text(["Submitted", re.compile("not a JPEG"), "Submitted"])
    page.goto(page.get_by_role("link", name="b.png", exact=True).get_attribute("href"))
    expect(page.get_by_text("No copy-move found")).to_be_visible()
    wait_until_armed(page)

    page.evaluate(DROP_FILES, [("<b>c.png", images.FORGED_PNG.hex())])
    expect(page.get_by_role("heading", level=1)).to_have_text("<b>c.png")
    page.set_input_files("[type=file]", TEXT_FILE)
    expect(page.get_by_role("alert")).to_contain_text("not a JPEG")


def test_file_chosen_before_the_scripts_load_is_submitted(up, open_page):
    page, routes = open_page(up.create_key(role="moderate")), []
    page.route("**/main.js", lambda route: routes.append(route), times=1)
    with page.expect_request("**/main.js"):
        page.reload(wait_until="commit")
    page.set_input_files("[type=file]", TEXT_FILE)
    routes[0].continue_()
    expect(page.get_by_role("alert")).to_contain_text("not a JPEG")


def test_waiting_page_reloads_only_after_the_upload_dialog_closes(up, tenant, open_page):
    job, statement = tenant.create_case(), "UPDATE jobs SET frame = :frame WHERE id = :id"
    page = open_page(up.create_key(role="moderate"))
    up.execute_sql(statement, frame=None, id=job["id"])
    page.clock.install(time=0)
    page.clock.pause_at(60)
    page.goto(get_case_path(job))
    expect(page.get_by_role("progressbar")).to_be_visible()
    up.execute_sql(statement, frame=0, id=job["id"])
    page.set_input_files("[type=file]", [TEXT_FILE, TEXT_FILE])
    page.clock.run_for(5000)
    expect(page.get_by_role("dialog").get_by_text("not a JPEG")).to_have_count(2)
    page.get_by_role("button", name="Close").click()
    page.clock.resume()
    wait_until_armed(page)
