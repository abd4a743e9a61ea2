"""Celery's configuration, shared by the API, the workers and Flower."""

import re

from celery import Celery

from clonespot.results import MODEL_STAGES, Stage


def get_task_name(stage: Stage) -> str:
    return f"clonespot.{stage}"


def require_certificate_verification(redis_url: str) -> str:
    """Add `ssl_cert_reqs=required` to a TLS URL. By default Celery accepts any certificate."""
    if not redis_url.startswith("rediss:") or re.search("[?&]ssl_cert_reqs=", redis_url):
        return redis_url
    return f"{redis_url}{'&' if '?' in redis_url else '?'}ssl_cert_reqs=required"


def create_celery(redis_url: str, *, publish_only: bool = False) -> Celery:
    """Create the app. With `publish_only`, Redis calls time out after 1 s and are not retried."""
    app = Celery(
        "clonespot",
        broker=require_certificate_verification(redis_url),
        set_as_current=not publish_only,
    )
    app.conf.update(
        accept_content=["json"],
        task_serializer="json",
        task_ignore_result=True,
        task_default_queue=Stage.SCREEN.value,
        task_routes={get_task_name(stage): {"queue": stage.value} for stage in MODEL_STAGES},
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,
        broker_transport_options={"socket_keepalive": True, "health_check_interval": 10},
        worker_prefetch_multiplier=1,
        worker_send_task_events=True,
        worker_redirect_stdouts=False,
        worker_hijack_root_logger=False,
        # Loading torch and the weights from a cold disk takes far longer than the default 4 s.
        worker_proc_alive_timeout=300,
    )
    if publish_only:
        app.conf.update(
            task_publish_retry=False,
            broker_transport_options={
                "max_retries": 0,
                "socket_timeout": 1,
                "socket_connect_timeout": 1,
            },
        )
    return app
