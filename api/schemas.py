"""Request models, their limits, and cursor encoding."""

import base64
import json
import math
import re
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
)
from pydantic_core import to_json

from clonespot import SAMPLE_FPS_RANGE
from clonespot.api.errors import Problem, validation_error
from clonespot.results import Decision, Priority
from clonespot.store import pagination

MAX_METADATA_BYTES = 64 * 1024
MAX_METADATA_DEPTH = 32
MAX_BATCH_ITEMS = 1000
MAX_INDEX = 2**31 - 1


# Postgres cannot store NUL or unpaired surrogates.
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_NO_NUL = r"^[^\x00]*$"
Url = Annotated[str, Field(max_length=8192, pattern=_NO_NUL)]
IdempotencyKey = Annotated[str, Field(min_length=1, max_length=255, pattern=_NO_NUL)]


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"is not JSON ({error})") from None


def _check_metadata(value: Any) -> Any:
    _check_storable(value, MAX_METADATA_DEPTH)
    if len(to_json(value)) > MAX_METADATA_BYTES:
        raise ValueError(f"is larger than {MAX_METADATA_BYTES} bytes")
    return value


def _check_storable(value: Any, remaining_depth: int) -> None:
    if isinstance(value, dict | list):
        if not remaining_depth:
            raise ValueError(f"is nested more than {MAX_METADATA_DEPTH} deep")
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            _check_storable(item, remaining_depth - 1)
    elif isinstance(value, str) and _UNSTORABLE.search(value):
        raise ValueError("contains a NUL or a lone surrogate")
    elif isinstance(value, float) and not math.isfinite(value):
        raise ValueError("contains a number that is not finite")


Metadata = Annotated[
    Any, AfterValidator(_check_metadata), Field(description="any JSON, returned with the job")
]


Threshold = Annotated[float, Field(gt=0, le=1, description="by default, the deployment's")]


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid")


class JobOptions(StrictModel):
    url: Url | None = Field(None, description="for a worker to fetch")
    reference: pagination.Reference | None = Field(None, description="your own id for the file")
    metadata: Metadata = None
    priority: Priority = Priority.NORMAL
    thorough: bool = Field(False, description="localize regardless of the screen's result")
    threshold: Threshold | None = None
    sample_fps: float | None = Field(None, ge=SAMPLE_FPS_RANGE[0], le=SAMPLE_FPS_RANGE[1])
    webhook_url: Url | None = None


class FormOptions(JobOptions):
    metadata: Annotated[Metadata, BeforeValidator(_parse_json, json_schema_input_type=str)] = None
    timestamp_ms: list[Annotated[int, Field(ge=0, lt=2**53)]] = Field(
        [], description="one for each `frame`, in the same order"
    )


class BatchItem(JobOptions):
    url: Url
    idempotency_key: IdempotencyKey | None = None


def build_inline_schema(model: type[JobOptions]) -> dict[str, Any]:
    """Return a JSON schema without references, for a body that FastAPI does not validate."""
    schema = model.model_json_schema()
    schema["properties"]["priority"] = schema.pop("$defs")["Priority"]
    return schema


class BatchRequest(StrictModel):
    items: list[Annotated[Any, WithJsonSchema(build_inline_schema(BatchItem))]] = Field(
        min_length=1, max_length=MAX_BATCH_ITEMS, description="each is validated separately"
    )


class RecheckRequest(StrictModel):
    thorough: bool | None = None
    threshold: Threshold | None = None


class ReviewRequest(StrictModel):
    decision: Decision
    note: str | None = Field(None, max_length=4000, pattern=_NO_NUL)
    reviewer: str | None = Field(
        None, max_length=200, pattern=_NO_NUL, description="by default, the key's owner"
    )
    expected_decision: Decision | Literal["none"] | None = Field(
        None, description="409 `review_conflict` if the latest decision differs from it"
    )


class PageQuery(StrictModel):
    limit: int = Field(50, ge=1, le=1000)
    cursor: str | None = Field(None, max_length=4000, description="a page's `next_cursor`")


class JobQuery(PageQuery, pagination.JobFilters):
    def parse_cursor(self) -> pagination.Cursor | None:
        return decode_cursor(self.cursor, _JOB_CURSORS[self.order]) if self.cursor else None


_JOB_CURSORS: dict[str, TypeAdapter[Any]] = {
    "newest": TypeAdapter(pagination.TimeCursor),
    "score": TypeAdapter(pagination.ScoreCursor),
}
FRAME_CURSOR: TypeAdapter[int] = TypeAdapter(Annotated[int, Field(ge=0, le=MAX_INDEX)])


def validate_fields[Model: BaseModel](model: type[Model], fields: Any) -> Model:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise validation_error(error) from None


def encode_cursor(position: object) -> str | None:
    if position is None:
        return None
    return base64.urlsafe_b64encode(to_json(position)).decode().rstrip("=")


def decode_cursor[T](cursor: str, adapter: TypeAdapter[T]) -> T:
    try:
        return adapter.validate_json(base64.urlsafe_b64decode(cursor + "=="), strict=True)
    except ValueError:
        raise Problem(422, "invalid_cursor", "the cursor is not from this list") from None
