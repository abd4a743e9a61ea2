"""The API's entry point: process-wide setup, then uvicorn."""

import resource
import socket
from contextlib import suppress

import uvicorn

from clonespot.api.app import create_app
from clonespot.api.rendering import configure_rendering
from clonespot.media.pillow_config import configure_pillow
from clonespot.process import exit_on_user_error
from clonespot.settings import Settings

MAX_OPEN_FILES = 10_240  # each long-poll holds a socket, and the usual soft limit is 1,024
SHUTDOWN_TIMEOUT_SECONDS = 10


def run_api(settings: Settings, host: str, port: int) -> None:
    configure_pillow()
    configure_rendering()
    app = create_app(settings, on_schema_mismatch=exit_on_user_error)
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft_limit = max(soft_limit, min(MAX_OPEN_FILES, hard_limit))
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft_limit, hard_limit))

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            app.state.services.completion_listener.close()
            await super().shutdown(sockets)

    config = uvicorn.Config(
        app,
        host=host,
        port=port,
        log_config=None,
        access_log=settings.log_level == "DEBUG",
        server_header=False,
        timeout_keep_alive=75,  # longer than clients and proxies keep an idle connection
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
    )
    Server(config).run()
