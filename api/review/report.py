"""The evidence report: one self-contained, printable HTML file. Also served under `/v1`."""

import base64
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from uuid import UUID

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse
from numpy import linalg

from clonespot.api.dependencies import get_services, get_visible_job
from clonespot.api.errors import Problem, describe_errors
from clonespot.api.review.regions import LabeledRegion, list_regions
from clonespot.api.review.templating import render_document
from clonespot.api.stored_frame import StoredFrame
from clonespot.media.decode import Pixels
from clonespot.media.viewing import alignment
from clonespot.media.viewing.encoding import encode_at_reduction
from clonespot.media.viewing.streaming import Box
from clonespot.results import Frame, Job
from clonespot.store import cases, reviews

router = APIRouter()

# These bound the file's size. The report states what it omits.
MAX_FRAMES = 8
MAX_COMPARISONS_PER_FRAME = 8
MAX_IMAGE_SIDE = 2200
MAX_COMPARISON_SIDE = 640
COMPARISON_MARGIN_RATIO = 0.15
_POLICY = "img-src data:; style-src 'unsafe-inline'"


@dataclass(frozen=True)
class Comparison:
    """A clone's aligned source, target and difference: data URLs that all cover `box`."""

    box: Box
    reduction: int
    source_url: str
    target_url: str
    difference_url: str
    source_to_target: list[list[float]]


@dataclass(frozen=True)
class Evidence:
    frame: Frame
    regions: list[LabeledRegion]
    image_url: str | None
    """None if the media was deleted."""
    comparisons: list[Comparison]


@router.get(
    "/jobs/{job_id}/report.html", response_class=HTMLResponse, responses=describe_errors(404, 409)
)
async def get_report(request: Request, job_id: UUID) -> Response:
    """A self-contained, printable evidence report."""
    job = await get_visible_job(request, job_id)
    if job.verdict is None or job.frame is None:
        raise Problem(409, "no_verdict", f"the job is {job.status} and has no verdict to report")
    case = await get_services(request).database.run(cases.load_case_details, job)
    scores = {segment.frame: segment.score for segment in job.segments} or case.flagged_pages
    strongest = sorted(scores, key=lambda index: (index != job.frame, -scores[index]))
    evidence = []
    for index in sorted(strongest[:MAX_FRAMES]) or [job.frame]:
        stored = await StoredFrame.load(request, job_id, index)
        evidence.append(await stored.render(partial(_collect_evidence, job, stored)))
    context = {
        "job": job,
        "case": case,
        "review": reviews.find_current_review(case.history),
        "evidence": evidence,
        "omitted_frame_count": len(strongest[MAX_FRAMES:]),
        "difference_gain": alignment.DIFFERENCE_GAIN,
        "generated_at": datetime.now(UTC),
        "version": version("clonespot"),
    }
    return render_document("report", _POLICY, context)


def _collect_evidence(job: Job, stored: StoredFrame) -> Evidence:
    if job.media_deleted:
        return Evidence(stored.frame, list_regions(stored), None, [])
    reduction = alignment.choose_reduction(max(stored.size), MAX_IMAGE_SIDE)
    image = stored.pyramid.read_box((0, 0, *stored.pyramid.get_level_size(reduction)), reduction)
    clone_count = min(len(stored.frame.clones), MAX_COMPARISONS_PER_FRAME)
    comparisons = [_compare_clone(stored, index) for index in range(clone_count)]
    return Evidence(stored.frame, list_regions(stored), _to_data_url(image, reduction), comparisons)


def _compare_clone(stored: StoredFrame, clone_index: int) -> Comparison:
    pyramid, transform = stored.pyramid, stored.align_clone(clone_index)
    x, y, width, height = stored.frame.clones[clone_index].target.box
    margin = max(4, round(max(width, height) * COMPARISON_MARGIN_RATIO))
    reduction = alignment.choose_reduction(max(width, height) + 2 * margin, MAX_COMPARISON_SIDE)
    level_width, level_height = pyramid.get_level_size(reduction)
    left, top = max(0, x - margin) // reduction, max(0, y - margin) // reduction
    right = min(level_width, (x + width + margin) // reduction)
    bottom = min(level_height, (y + height + margin) // reduction)
    box = left, top, right - left, bottom - top
    to_url = partial(_to_data_url, reduction=reduction)
    return Comparison(
        box=(left * reduction, top * reduction, box[2] * reduction, box[3] * reduction),
        reduction=reduction,
        source_url=to_url(alignment.read_warped(pyramid, transform, box, reduction)),
        target_url=to_url(pyramid.read_box(box, reduction)),
        difference_url=to_url(alignment.read_difference(pyramid, transform, box, reduction)),
        source_to_target=(linalg.inv(transform)[:2].round(4) + 0.0).tolist(),
    )


def _to_data_url(pixels: Pixels, reduction: int) -> str:
    content, media_type = encode_at_reduction(pixels, reduction)
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
