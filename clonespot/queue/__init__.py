"""Celery as a notification channel: a message only signals that a stage has work in Postgres."""
