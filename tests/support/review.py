"""Cases with known clones, and moderators, for the review pages' tests and benchmark."""

import html
import re
import shutil
import uuid

import cv2
import httpx
import numpy as np

from clonespot.media.masks import SOURCE, TARGET, MaskCanvas
from clonespot.results import Clone
from clonespot.store import keys, tables
from tests.support.images import FORGED_PNG
from tests.support.stack import TIMEOUT_SECONDS, build_auth_headers, make_unique

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


def make_texture(size, seed=0):
    """Return smooth color noise, which survives resampling and repeats nowhere."""
    width, height = size
    noise = np.random.default_rng(seed).integers(0, 256, (height // 6, width // 6, 3), np.uint8)
    return cv2.resize(noise, size, interpolation=cv2.INTER_CUBIC)


def paste_clone(pixels, canvas, source, target, radius, rotation=0, scale=1, mirrored=False):
    """Copy an ellipse in place, paint it on `canvas`, and return its clone and (2, 3) transform."""
    size = pixels.shape[1::-1]
    linear = cv2.getRotationMatrix2D((0, 0), rotation, scale)[:, :2]
    linear = linear @ np.diag([-1 if mirrored else 1, 1])
    transform = np.column_stack([linear, target - linear @ source])
    source_mask = np.zeros(pixels.shape[:2], np.uint8)
    cv2.ellipse(source_mask, source, (radius, radius * 3 // 4), 20, 0, 360, 1, cv2.FILLED)
    target_mask = cv2.warpAffine(source_mask, transform, size, flags=cv2.INTER_NEAREST)
    cv2.copyTo(cv2.warpAffine(pixels, transform, size, flags=cv2.INTER_CUBIC), target_mask, pixels)
    clone = Clone(
        source=canvas.paint_region(source_mask.view(bool), SOURCE),
        target=canvas.paint_region(target_mask.view(bool), TARGET),
        score=0.95,
        direction_confidence=0.95,
        rotation_degrees=rotation,
        scale=scale,
        mirrored=mirrored,
    )
    return clone, transform


def forge_image(pixels, *pastes):
    """Apply `paste_clone` for each tuple of its arguments. Return the clones and their mask."""
    canvas = MaskCanvas(pixels.shape[1::-1])
    return [paste_clone(pixels, canvas, *paste)[0] for paste in pastes], canvas.encode_png()


def replace_clones(service, job, clones, mask_png):
    """Overwrite a finished image job's result, as if the localizer had found `clones`."""
    jobs, frames, job_id = tables.jobs, tables.frames, uuid.UUID(job["id"])
    result = {"verdict": "forged", "score": clones[0].score}
    with service.engine.begin() as db:
        db.execute(jobs.update().where(jobs.c.id == job_id).values(result))
        db.execute(frames.update().where(frames.c.job_id == job_id), result | {"mask": mask_png})
        db.execute(tables.clones.delete().where(tables.clones.c.job_id == job_id))
        for index, clone in enumerate(clones):
            row = clone.model_dump(exclude={"source", "target"})
            for role, region in (("source", clone.source), ("target", clone.target)):
                row |= {f"{role}_box": list(region.box), f"{role}_area": region.area}
            db.execute(tables.clones.insert(), row | {"job_id": job_id, "frame": 0, "index": index})


class Tenant:
    """A new owner, whose moderators' scope gives them a private queue on a shared service."""

    def __init__(self, service):
        self.service, self.owner = service, uuid.uuid4().hex[:12]
        self.headers = build_auth_headers(service.create_key(self.owner))

    def create_case(self, reference=None, content=None, score=None, **fields):
        content = content or make_unique(FORGED_PNG)
        job = self.service.submit_job(content, self.headers, reference=reference or "", **fields)
        job = self.service.wait_for_job(job)
        if score:
            statement = "UPDATE jobs SET score = :score WHERE id = :id"
            self.service.execute_sql(statement, score=score, id=job["id"])
        return job

    def create_queue(self, *references):
        """Create cases that the queue lists in the order of `references`."""
        return [
            self.create_case(reference, score=0.99 - index / 100)
            for index, reference in enumerate(references)
        ]

    def create_moderator_key(self, name, *other_owners):
        with self.service.engine.begin() as db:
            return keys.create_key(db, name, keys.Role.MODERATE, (self.owner, *other_owners))

    def get_decision(self, job):
        return (self.service.get_job(job)["review"] or {}).get("decision")


class ReviewSession(httpx.Client):
    """A signed-in client of the review pages, without a browser."""

    def __init__(self, service, key):
        super().__init__(
            base_url=service.env["CLONESPOT_URL"],
            trust_env=False,
            timeout=TIMEOUT_SECONDS,
            follow_redirects=True,
        )
        self.csrf_token = get_field(self.post("/review/sign-in", data={"key": key}), "csrf_token")

    def submit_form(self, path, **fields):
        return self.post(path, data=fields | {"csrf_token": self.csrf_token})

    def decide(self, page, decision, **fields):
        """Submit the decision form of `page`, an earlier response, as a browser would."""
        action = re.search(r'id="decision"[^>]* action="(.*?)"', page.text)[1]
        fields["expected_decision"] = get_field(page, "expected_decision")
        return self.submit_form(html.unescape(action), decision=decision, **fields)

    def open_case(self, job):
        return self.get(f"/review/jobs/{job['id']}")

    def list_case_ids(self, **parameters):
        page = self.get("/review", params=parameters).raise_for_status()
        return re.findall('class="card" href="/review/jobs/([0-9a-f-]{36})', page.text)


def get_field(page, name):
    return re.search(f'name="{name}" value="(.*?)"', page.text)[1]


def get_case_id(page):
    """Return the id of the job that `page` shows, or None if it is the queue."""
    return page.url.path.partition("/jobs/")[2] or None


def get_text(page):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", page.text)).split())
