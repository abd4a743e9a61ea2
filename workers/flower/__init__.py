"""Flower, Celery's dashboard, extended with the queues and jobs in Postgres.

Celery sees only notifications: its queue lengths are not the backlog, and a task succeeds even if
its jobs fail. Postgres is queried when a page is requested, so there is no cost per job.
"""
