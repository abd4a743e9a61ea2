"""The fetch stage: stores the files of jobs that were submitted by URL."""

import asyncio
import logging
import tempfile
from uuid import uuid4

from clonespot.media.errors import MediaError
from clonespot.media.sources import inspect_upload
from clonespot.results import Failure, Stage
from clonespot.store import database, lifecycle
from clonespot.store.scheduling import WeightedFairScheduler
from clonespot.store.work_items import Claim
from clonespot.url_policy import UrlAllowList
from clonespot.workers.background.fetching import TransientFetchError, UrlFetcher
from clonespot.workers.background.limits import OwnerLimiter
from clonespot.workers.background.loop import BackgroundLoop

log = logging.getLogger(__name__)

MAX_DOWNLOADS_PER_OWNER, MAX_SHARED_DOWNLOADS, MAX_DOWNLOADS = 16, 32, 128


class Downloader:
    poll_interval = 0.5

    def __init__(self, loop: BackgroundLoop, allow_list: UrlAllowList) -> None:
        self._loop, self._context = loop, loop.context
        self._fetcher = UrlFetcher(loop.http, allow_list, loop.context.settings.fetch_seconds)
        self._lease_seconds = loop.context.settings.lease_seconds
        self._scheduler = WeightedFairScheduler()
        self._limiter = OwnerLimiter(MAX_DOWNLOADS_PER_OWNER, MAX_SHARED_DOWNLOADS, MAX_DOWNLOADS)

    async def poll(self) -> bool:
        saturated_owners = self._limiter.list_saturated_owners()
        if self._limiter.count_free_slots() and (
            claim := await self._claim_downloads(saturated_owners)
        ):
            self._limiter.acquire(claim.owner)
            self._scheduler.charge(claim.lane, 1)
            self._loop.spawn_task(self._fetch_while_leased(claim))
            return True
        if saturated_owners:
            await self._limiter.wait_for_release(self.poll_interval)
        return bool(saturated_owners)

    async def _claim_downloads(self, excluded_owners: list[str]) -> Claim | None:
        lanes = self._scheduler.rank_lanes()
        return await self._loop.run_in_transaction(
            lifecycle.claim_next,
            Stage.FETCH,
            str(uuid4()),
            self._lease_seconds,
            lanes,
            excluded_owners=excluded_owners,
        )

    async def _fetch_while_leased(self, claim: Claim) -> None:
        fetch = asyncio.create_task(self._fetch_file(claim))
        try:
            with self._context.heartbeat.renew_claim(
                claim, on_lost=lambda: fetch.get_loop().call_soon_threadsafe(fetch.cancel)
            ):
                await fetch
        except database.CONNECTION_ERRORS:
            self._context.heartbeat.release_task(claim.task_id)
            raise
        finally:
            self._limiter.release(claim.owner)

    async def _fetch_file(self, claim: Claim) -> None:
        run_in_transaction, log_fields = self._loop.run_in_transaction, {"job_id": claim.job_id}
        try:
            with tempfile.TemporaryFile() as file:
                await self._fetcher.download(claim.url or "", file)
                kind, sha256 = await asyncio.to_thread(inspect_upload, [file], None)
                if not await run_in_transaction(lifecycle.renew_lease, claim, self._lease_seconds):
                    return  # the job was erased, or another worker has claimed it
                await asyncio.to_thread(self._context.storage.save, claim.job_id, 0, file)
        except MediaError as error:
            log.info("the download failed: %s", error, extra=log_fields)
            is_transient = isinstance(error, TransientFetchError)
            transition = lifecycle.retry_fetch if is_transient else lifecycle.fail_job
            failure = Failure(code=error.code, message=error.message)
            await run_in_transaction(transition, claim, failure)
        except OSError as error:
            log.warning("cannot store the download: %s", error, extra=log_fields)
            await run_in_transaction(lifecycle.defer_work, claim)
        else:
            if await run_in_transaction(lifecycle.complete_fetch, claim, kind, sha256):
                self._context.notifier.notify(Stage.SCREEN)
                log.info("fetched", extra=log_fields)
