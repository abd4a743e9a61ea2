"""Scopes, which restrict an API key to the jobs of some owners."""

from typing import Any

from sqlalchemy import Select

from clonespot.store.tables import jobs

type Scope = tuple[str, ...] | None
"""The owners whose jobs are visible, or None for all owners."""


def is_in_scope(owner: str, scope: Scope) -> bool:
    return scope is None or owner in scope


def select_in_scope(query: Select[Any], scope: Scope) -> list[Select[Any]]:
    """Return one copy of `query`, a query on `jobs`, per owner in `scope`.

    Each can read an owner's index in order and stop at its LIMIT, which `owner IN (...)` cannot.
    """
    return [query] if scope is None else [query.where(jobs.c.owner == owner) for owner in scope]
