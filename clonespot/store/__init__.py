"""Postgres access. The database is the source of truth for jobs, the queue and results."""
