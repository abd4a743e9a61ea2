import gzip
import hashlib
import io
import os

import pytest

from clonespot.client import ApiError, Client
from tests.support.images import FORGED_PNG
from tests.support.stack import make_unique


@pytest.fixture
def client(up):
    with Client(up.env["CLONESPOT_URL"], up.env["CLONESPOT_API_KEY"]) as client:
        yield client


def test_submit_accepts_bytes_and_binary_file_objects(client, tmp_path):
    content = make_unique(FORGED_PNG)
    (buffer := io.BytesIO()).write(content)  # not rewound
    (tmp_path / "image.gz").write_bytes(gzip.compress(content))
    read_descriptor, write_descriptor = os.pipe()
    with open(write_descriptor, "wb") as writer:
        writer.write(content)
    with gzip.open(tmp_path / "image.gz") as compressed, open(read_descriptor, "rb") as pipe:
        for source in (content, bytearray(content), memoryview(content), buffer, compressed, pipe):
            assert client.submit(source).sha256 == hashlib.sha256(content).hexdigest()
        assert not compressed.closed
    assert client.submit_frames({0: content, 5000: buffer}).kind == "video"
    with pytest.raises(TypeError, match="text mode"):
        client.submit(io.StringIO("text"))


def test_threshold_option_decides_the_verdict_and_is_inherited_by_rechecks(client):
    content = make_unique(FORGED_PNG)
    default, strict = client.submit(content), client.submit(content, threshold=0.97)
    assert (default.threshold, strict.threshold) == (0.5, 0.97)
    jobs = [default, strict, client.recheck(strict.id), client.recheck(strict.id, threshold=0.9)]
    assert [client.wait(job).verdict for job in jobs] == ["forged", "clean", "clean", "forged"]


def test_legal_hold_conditional_review_and_report(client):
    job = client.wait(client.submit(make_unique(FORGED_PNG)))
    assert client.set_hold(job.id).legal_hold
    with pytest.raises(ApiError, match="legal hold"):
        client.erase(job.id)
    review = client.review(job.id, "confirmed", expected_decision="none").review
    with pytest.raises(ApiError) as raised:
        client.review(job.id, "dismissed", expected_decision="none")
    assert (raised.value.code, client.list_reviews(job.id)) == ("review_conflict", [review])
    assert job.sha256 in client.get_report(job.id)
    assert not client.lift_hold(job.id).legal_hold
    client.erase(job.id)
