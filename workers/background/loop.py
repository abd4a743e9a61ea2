"""An asyncio loop on a thread of its own, so that a slow server never blocks the models."""

import asyncio
import logging
import threading
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from http.cookiejar import CookieJar, DefaultCookiePolicy
from importlib.metadata import version
from typing import Any, Concatenate, Protocol

import httpx2
from sqlalchemy import Connection

from clonespot.errors import UserError
from clonespot.store import database
from clonespot.workers.context import ProcessContext

log = logging.getLogger(__name__)

DATABASE_CONNECTIONS = 2
# DNS lookups and storage calls block a thread each. With asyncio's few default threads, one owner's
# unresponsive name server would delay every request. Threads are created on demand.
MAX_BLOCKING_THREADS = 1024
MAX_ERROR_LENGTH = 200


class Poller(Protocol):
    poll_interval: float
    """Seconds to wait after a poll that found no work or raised."""

    async def poll(self) -> bool:
        """Start or perform work that is due, and return whether to poll again immediately."""


class BackgroundLoop:
    def __init__(self, context: ProcessContext) -> None:
        self.context = context
        database_url = context.settings.require("database_url")
        self._engine = database.create_engine(database_url, DATABASE_CONNECTIONS)
        self._executor = ThreadPoolExecutor(DATABASE_CONNECTIONS, "background")
        self._tasks: set[asyncio.Task[None]] = set()

    @cached_property
    def http(self) -> httpx2.AsyncClient:
        """Created on first use, so that a worker that requests no URL needs no proxy settings."""
        try:
            return httpx2.AsyncClient(
                headers={"User-Agent": f"clonespot/{version('clonespot')}"},
                cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),  # jobs share no state
                timeout=httpx2.Timeout(None, connect=10),  # callers limit the whole request
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
            )
        except ValueError, httpx2.InvalidURL:  # the message may contain the proxy's password
            raise UserError(
                "HTTP_PROXY, HTTPS_PROXY and ALL_PROXY must be http, https, socks5 or socks5h URLs"
            ) from None
        except OSError as error:
            raise UserError(f"cannot load SSL_CERT_FILE or SSL_CERT_DIR: {error}") from None

    def start(self, pollers: Sequence[Poller]) -> None:
        async def run_pollers() -> None:
            executor = ThreadPoolExecutor(MAX_BLOCKING_THREADS, "blocking")
            asyncio.get_running_loop().set_default_executor(executor)
            await asyncio.gather(*map(self._poll_forever, pollers))

        threading.Thread(
            target=asyncio.run, args=(run_pollers(),), name="background", daemon=True
        ).start()

    async def run_in_transaction[**P, T](
        self, function: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        def call_function() -> T:
            with self._engine.begin() as db:
                return function(db, *args, **kwargs)

        return await asyncio.wrap_future(self._executor.submit(call_function))

    def spawn_task(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """Run `coroutine` concurrently. asyncio itself keeps only weak references to tasks."""
        self._tasks.add(task := asyncio.create_task(coroutine))
        task.add_done_callback(self._discard_task)

    async def _poll_forever(self, poller: Poller) -> None:
        is_failing = False
        while True:
            found_work = False
            try:
                found_work = not self.context.is_stopping() and await poller.poll()
                is_failing = False
            except Exception as error:
                if not is_failing:
                    name = type(poller).__name__
                    log.warning("%s failed: %s", name, database.describe_error(error))
                is_failing = True
            await asyncio.sleep(0 if found_work else poller.poll_interval)

    def _discard_task(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.warning(
                "a background task failed and will be retried: %s", database.describe_error(error)
            )


def format_error(error: BaseException) -> str:
    """Return a short, printable description of `error` that can be stored and shown to users."""
    detail = "".join(filter(str.isprintable, str(error)))[:MAX_ERROR_LENGTH]
    return f"{type(error).__name__}: {detail}" if detail else type(error).__name__
