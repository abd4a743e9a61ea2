"""Server settings, each read from the environment variable CLONESPOT_<NAME>."""

from pydantic import Field, PositiveFloat, PositiveInt, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from clonespot.errors import UserError

# At least two, so that one slow image does not block the queue. Each process loads its own models.
MIN_PROCESSES, MAX_PROCESSES = 2, 4
_SECRET = "(whsec_)?([A-Za-z0-9+/]{4}){4,}([A-Za-z0-9+/]{2,3}={0,2})?"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="CLONESPOT_", env_ignore_empty=True)

    database_url: str | None = Field(None, repr=False)
    redis_url: str | None = Field(None, repr=False, pattern="^rediss?://")
    storage_url: str | None = Field(None, repr=False)
    # Several during a rotation, separated by commas.
    webhook_secret: str | None = Field(None, repr=False, pattern=f"^{_SECRET}(,{_SECRET})*$")
    flower_auth: str | None = Field(None, repr=False, pattern="^[^:,]+:[^,]+$")
    log_level: str = Field("INFO", pattern="^(DEBUG|INFO|WARNING|ERROR)$")

    screen: str | None = None
    localizer: str | None = None
    threshold: float = Field(0.5, gt=0, le=1)
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda:\d+)$")
    threads: PositiveInt | None = None
    concurrency: PositiveInt | None = None

    # A killed worker's job is requeued after this long, plus one sweep interval.
    lease_seconds: float = Field(15, ge=1, le=3600)
    # Per-frame timeout: several times the single-core cost of the largest accepted image.
    deadline_seconds: float = Field(90, ge=1, le=86400)

    max_backlog: PositiveInt = 10_000
    rate_per_second: PositiveFloat = 500
    rate_burst: PositiveInt = 2_000

    allowed_urls: str = ""
    fetch_seconds: float = Field(60, ge=1, le=3600)

    keep_clean_days: float | None = Field(None, ge=0, le=36500)
    keep_flagged_days: float | None = Field(None, ge=0, le=36500)

    def allocate_cores(self, core_count: int) -> tuple[int, int]:
        """Return a worker's process count and the thread count of each process."""
        process_count = self.concurrency or min(max(core_count, MIN_PROCESSES), MAX_PROCESSES)
        return process_count, self.threads or max(1, core_count // process_count)

    def require(self, name: str) -> str:
        """Return the setting `name`, or raise UserError if it is unset."""
        value: str | None = getattr(self, name)
        if value is None:
            raise UserError(
                f"set CLONESPOT_{name.upper()}; `clonespot up` writes its own to the file `env` "
                "in its data directory"
            )
        return value


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        # Pydantic's own message quotes the value, which may be a secret.
        messages = (
            f"CLONESPOT_{str(detail['loc'][0]).upper()}: {detail['msg']}"
            for detail in error.errors()
        )
        raise UserError("; ".join(messages)) from None
