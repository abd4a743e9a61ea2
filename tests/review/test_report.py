import base64
import re

import numpy as np

from tests.support import images
from tests.support.review import Tenant, get_text

MARKUP = "</dd><script>alert(1)</script>{{7*7}}"


def get_report(up, job, headers=None):
    return up.http.get(f"/v1/jobs/{job['id']}/report.html", headers=headers)


def test_report_is_self_contained_and_holds_the_evidence(up, tenant):
    job = tenant.create_case(MARKUP)
    review = {"decision": "confirmed", "note": MARKUP, "reviewer": MARKUP}
    up.http.post(f"/v1/jobs/{job['id']}/review", json=review)
    report = get_report(up, job, tenant.headers)
    text = get_text(report)

    assert "<script" not in report.text and text.count(MARKUP) == 4
    for fact in (job["sha256"], *job["models"].values(), f"threshold {job['threshold']}"):
        assert fact in text
    assert "x′ = 1.0000 x +0.0000 y +80.00" in text and "y′ = 0.0000 x +1.0000 y +56.00" in text
    assert "What it does not claim" in text
    urls = re.findall(r'(?:src|href)="(.*?)"', report.text)
    assert all(url.startswith("data:image/png;base64,") for url in urls)
    image, source, target, difference = (
        images.decode_image(base64.b64decode(url.partition(",")[2])) for url in urls
    )
    assert np.array_equal(image, images.make_forged_pixels())
    inside = np.s_[5:-5, 5:-5]
    assert np.array_equal(source[inside], target[inside]) and target[inside].std() > 30
    assert not difference[inside].any() and difference.any()


def test_report_of_clean_expired_failed_and_foreign_jobs(up, tenant):
    clean = tenant.create_case("clean", images.CLEAN_PNG)
    assert "No copy-move found" in get_text(get_report(up, clean))
    assert get_report(up, clean, Tenant(up).headers).status_code == 404

    expired = tenant.create_case()
    up.execute_sql("UPDATE jobs SET media = 'deleted' WHERE id = :id", id=expired["id"])
    report = get_report(up, expired)
    assert "<img" not in report.text and "x 96, y 64, 32 × 24" in get_text(report)

    failed = tenant.create_case("failed", images.make_fault_png("raise"))
    assert get_report(up, failed).json()["code"] == "no_verdict"
