"""Deletes the media of erased jobs and of jobs whose retention period has ended."""

import asyncio

from clonespot.store import erasure
from clonespot.workers.background.loop import BackgroundLoop


class MediaCleaner:
    poll_interval = 2.0

    def __init__(self, loop: BackgroundLoop) -> None:
        self._loop = loop

    async def poll(self) -> bool:
        await self._expire_media()
        return await self._delete_due_media() == erasure.BATCH_SIZE

    async def _expire_media(self) -> None:
        settings = self._loop.context.settings
        retention_days = {"clean": settings.keep_clean_days, "flagged": settings.keep_flagged_days}
        for retention_class, days in retention_days.items():
            if days is not None:
                await self._loop.run_in_transaction(erasure.expire_media, retention_class, days)

    async def _delete_due_media(self) -> int:
        deleted_job_ids = []
        try:
            for job_id in await self._loop.run_in_transaction(erasure.claim_due_erasures):
                await asyncio.to_thread(self._loop.context.storage.delete, job_id)
                deleted_job_ids.append(job_id)
        finally:
            if deleted_job_ids:
                await self._loop.run_in_transaction(erasure.complete_erasures, deleted_job_ids)
        return len(deleted_job_ids)
