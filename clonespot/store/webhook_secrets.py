"""Per-owner webhook signing secrets. Signing needs them in plain text, so they are not hashed."""

import base64
import secrets
from datetime import timedelta

from sqlalchemy import Connection, exists, func, select

from clonespot.store.tables import webhook_secrets

SECRET_BYTES = 32  # Standard Webhooks requires 24 to 64


def rotate_secret(db: Connection, owner: str, overlap: timedelta) -> str:
    """Create and return a secret for `owner`. Its earlier secrets expire within `overlap`."""
    is_owned, expires_at = webhook_secrets.c.owner == owner, webhook_secrets.c.expires_at
    new_expiry = func.least(expires_at, func.now() + overlap)  # `least` ignores NULL
    db.execute(webhook_secrets.update().where(is_owned).values(expires_at=new_expiry))
    db.execute(webhook_secrets.delete().where(is_owned, expires_at <= func.now()))
    secret = f"whsec_{base64.b64encode(secrets.token_bytes(SECRET_BYTES)).decode()}"
    db.execute(webhook_secrets.insert().values(owner=owner, secret=secret))
    return secret


def delete_secrets(db: Connection, owner: str) -> bool:
    """Return whether `owner` had a secret."""
    return db.execute(webhook_secrets.delete().where(webhook_secrets.c.owner == owner)).rowcount > 0


def has_secret(db: Connection, owner: str) -> bool:
    return bool(db.scalar(select(exists().where(webhook_secrets.c.owner == owner))))
