"""Delivers webhooks as the Standard Webhooks specification describes."""

import asyncio
import logging
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus

from sqlalchemy import Row
from standardwebhooks import Webhook

from clonespot.store import webhooks
from clonespot.store.webhooks import DeliveryError
from clonespot.url_policy import UrlAllowList
from clonespot.workers.background.limits import OwnerLimiter
from clonespot.workers.background.loop import BackgroundLoop, format_error

log = logging.getLogger(__name__)

MAX_REQUESTS_PER_OWNER, MAX_SHARED_REQUESTS, MAX_REQUESTS = 128, 256, 512
# Within one owner's limit, a slow receiver exhausts only the limits of its own host and path.
MAX_REQUESTS_PER_HOST, MAX_REQUESTS_PER_PATH = 64, 16
MAX_RESPONSE_BYTES = 64 * 1024
MAX_RETRY_AFTER_SECONDS = 24 * 3600


class WebhookDispatcher:
    poll_interval = 0.5

    def __init__(self, loop: BackgroundLoop, allow_list: UrlAllowList) -> None:
        self._loop, self._http = loop, loop.http
        self._allow_list = allow_list
        secrets = loop.context.settings.webhook_secret
        self._default_secrets = secrets.split(",") if secrets else []
        self._limiter = OwnerLimiter(MAX_REQUESTS_PER_OWNER, MAX_SHARED_REQUESTS, MAX_REQUESTS)
        # Both are keyed by (owner, receiver).
        self._host_counts = Counter[tuple[str, str]]()
        self._path_counts = Counter[tuple[str, str]]()

    async def poll(self) -> bool:
        saturated_owners = self._limiter.list_saturated_owners()
        saturated_receivers = [
            *(key for key, count in self._host_counts.items() if count >= MAX_REQUESTS_PER_HOST),
            *(key for key, count in self._path_counts.items() if count >= MAX_REQUESTS_PER_PATH),
        ]
        deliveries = await self._loop.run_in_transaction(
            webhooks.claim_due_deliveries,
            saturated_owners,
            saturated_receivers,
            self._limiter.count_free_slots(),
            has_default_secret=bool(self._default_secrets),
        )
        for delivery in deliveries:
            self._limiter.acquire(delivery.owner)
            self._adjust_receiver_counts(delivery, 1)
            self._loop.spawn_task(self._attempt_delivery(delivery))
        if not deliveries and (saturated_owners or saturated_receivers):
            await self._limiter.wait_for_release(self.poll_interval)
            return True
        return bool(deliveries)

    def _adjust_receiver_counts(self, delivery: Row, delta: int) -> None:
        host, path = delivery.receivers
        # Unlike `+=` on one entry, this drops zeros.
        self._host_counts += Counter({(delivery.owner, host): delta})
        self._path_counts += Counter({(delivery.owner, path): delta})

    async def _attempt_delivery(self, delivery: Row) -> None:
        try:
            async with asyncio.timeout(webhooks.ATTEMPT_TIMEOUT_SECONDS):
                error = await self._send_request(delivery)
        except TimeoutError:
            error = DeliveryError(f"no response within {webhooks.ATTEMPT_TIMEOUT_SECONDS} s")
        except Exception as exception:
            error = DeliveryError(format_error(exception))
        finally:
            self._adjust_receiver_counts(delivery, -1)
            self._limiter.release(delivery.owner)
        if error:
            log_fields = {
                "job_id": delivery.job_id,
                "webhook_id": delivery.id,
                "attempt": delivery.attempts,
            }
            log.warning("a webhook failed: %s", error.message, extra=log_fields)
        await self._loop.run_in_transaction(webhooks.record_attempt, delivery, error)

    async def _send_request(self, delivery: Row) -> DeliveryError | None:
        """Return None on success. Redirects are not followed."""
        if reason := self._allow_list.get_http_rejection_reason(delivery.url):
            return DeliveryError(f"the URL {reason}")
        now = datetime.now(UTC)
        signatures = (
            Webhook(secret).sign(str(delivery.id), now, delivery.body)
            for secret in delivery.secrets or self._default_secrets
        )
        headers = {
            "Content-Type": "application/json",
            "webhook-id": str(delivery.id),
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": " ".join(signatures),
        }
        async with self._http.stream(
            "POST", delivery.url, content=delivery.body, headers=headers
        ) as response:
            async for _ in response.aiter_raw():  # drain the body, so the connection is reused
                if response.num_bytes_downloaded > MAX_RESPONSE_BYTES:
                    break
        if response.is_success:
            return None
        return DeliveryError(
            f"status {response.status_code}",
            is_permanent=response.status_code == HTTPStatus.GONE,
            retry_after_seconds=parse_retry_after(response.headers.get("Retry-After", ""), now),
        )


def parse_retry_after(header: str, now: datetime) -> float:
    """Return the delay that a `Retry-After` header asks for, or 0 if it is invalid."""
    seconds = 0.0
    with suppress(ValueError, OverflowError):
        if header.isdecimal():
            seconds = float(header)
        else:
            date = parsedate_to_datetime(header)
            seconds = (date.replace(tzinfo=date.tzinfo or UTC) - now).total_seconds()
    return min(max(seconds, 0), MAX_RETRY_AFTER_SECONDS)
