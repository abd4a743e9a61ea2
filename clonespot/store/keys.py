"""API keys, and sessions of the review page. Only hashes of their secrets are stored."""

import hashlib
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from sqlalchemy import Connection, Row, bindparam, func, select

from clonespot.store.scopes import Scope, is_in_scope
from clonespot.store.tables import api_keys, sessions

_PREFIX = "cs_"
KEY_CACHE_SECONDS = 1.0  # an API process caches a valid key for this long
SESSION_LIFETIME = timedelta(hours=12)


class Role(StrEnum):
    SUBMIT = "submit"
    MODERATE = "moderate"


@dataclass(frozen=True)
class ApiKey:
    id: str
    owner: str
    role: Role
    created_at: datetime
    revoked_at: datetime | None
    scope: Scope

    @property
    def can_submit(self) -> bool:
        """False if the key's scope excludes its own owner, whose jobs it could not read."""
        return is_in_scope(self.owner, self.scope)


_SELECT_ACTIVE_KEY = select(api_keys).where(
    api_keys.c.digest == bindparam("digest"), api_keys.c.revoked_at.is_(None)
)


def create_key(db: Connection, owner: str, role: Role, scope: Sequence[str] = ()) -> str:
    """Return a new secret, `cs_<key id>_<random>`, which cannot be retrieved later.

    A non-empty `scope` restricts a moderator's key to those owners.
    """
    key_id = secrets.token_hex(6)
    secret = f"{_PREFIX}{key_id}_{secrets.token_hex(24)}"
    row = {"id": key_id, "digest": hash_secret(secret), "owner": owner, "role": role}
    db.execute(api_keys.insert(), row | {"scope": sorted(set(scope)) or None})
    return secret


def authenticate(db: Connection, secret: str) -> ApiKey | None:
    row = db.execute(_SELECT_ACTIVE_KEY, {"digest": hash_secret(secret)}).first()
    return _to_api_key(row) if row else None


def list_keys(db: Connection) -> list[ApiKey]:
    return [
        _to_api_key(row) for row in db.execute(select(api_keys).order_by(api_keys.c.created_at))
    ]


def parse_key_id(id_or_secret: str) -> str:
    return id_or_secret.removeprefix(_PREFIX).partition("_")[0]


def revoke_key(db: Connection, key_id: str) -> bool:
    revoked_at = func.coalesce(api_keys.c.revoked_at, func.now())
    statement = api_keys.update().where(api_keys.c.id == key_id).values(revoked_at=revoked_at)
    return db.execute(statement).rowcount == 1


def create_session(db: Connection, key: ApiKey) -> str:
    """Return the secret for a session cookie, so that the browser never stores the API key."""
    db.execute(sessions.delete().where(sessions.c.expires_at < func.now()))
    secret, expires_at = secrets.token_hex(24), func.now() + SESSION_LIFETIME
    db.execute(
        sessions.insert().values(digest=hash_secret(secret), key_id=key.id, expires_at=expires_at)
    )
    return secret


def authenticate_session(db: Connection, secret: str) -> ApiKey | None:
    is_valid = (sessions.c.digest == hash_secret(secret)) & (sessions.c.expires_at > func.now())
    query = select(api_keys).join(sessions).where(is_valid, api_keys.c.revoked_at.is_(None))
    row = db.execute(query).first()
    return _to_api_key(row) if row else None


def delete_session(db: Connection, secret: str) -> None:
    db.execute(sessions.delete().where(sessions.c.digest == hash_secret(secret)))


def hash_secret(secret: str) -> bytes:
    # 192 random bits cannot be brute-forced, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).digest()


def _to_api_key(row: Row) -> ApiKey:
    role = Role(row.role)
    owners = row.scope if role is Role.MODERATE else [row.owner]
    scope = None if owners is None else tuple(owners)
    return ApiKey(row.id, row.owner, role, row.created_at, row.revoked_at, scope)
