"""Structured logging: JSON lines on standard error. Records about a job carry its `job_id`."""

import logging

from pythonjsonlogger.json import JsonFormatter

# At INFO these log every request or task. httpx includes the URL, which may be signed.
_VERBOSE_LOGGERS = (
    "alembic",
    "celery",
    "flower",
    "httpcore",
    "httpcore2",
    "httpx",
    "httpx2",
    "kombu",
    "tornado",
    "uvicorn",
)


def configure_logging(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(
        JsonFormatter(
            ["levelname", "name", "message"],
            rename_fields={"levelname": "level", "name": "logger"},
            timestamp="time",
        )
    )
    logging.basicConfig(level=level, handlers=[handler])
    logging.captureWarnings(True)
    for name in _VERBOSE_LOGGERS:
        logging.getLogger(name).setLevel(max(logging.WARNING, logging.root.level))
    logging.getLogger("flower.inspector").setLevel(logging.ERROR)  # it warns until a worker is up
    logging.getLogger("uvicorn.access").setLevel(level)
