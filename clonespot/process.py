"""Process-wide effects. Only entry points use this module; other code receives callbacks."""

import logging
import os
from typing import NoReturn

from clonespot.errors import USAGE_EXIT_STATUS, UserError

log = logging.getLogger(__name__)


def exit_on_user_error(error: UserError) -> NoReturn:
    """Exit from any thread without cleanup: as safe as a crash, and nothing more is written."""
    log.critical("stopping: %s", error)
    os._exit(USAGE_EXIT_STATUS)


def clear_celery_environment() -> None:
    """Remove CELERY_* variables, which override Celery's configuration.

    They may belong to another application on the same host.
    """
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]
