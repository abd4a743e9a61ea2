"""Standard names for the queue's columns."""

from alembic import op

revision = "0002"
down_revision = "0001"

RENAMES = """
ALTER TABLE work RENAME line TO lane;
ALTER TABLE work RENAME turn TO virtual_time;
ALTER TABLE work RENAME span TO chunk;
ALTER TABLE work RENAME last TO is_last_chunk;
ALTER TABLE work RENAME held_until TO locked_until;
ALTER TABLE work RENAME lapses TO lease_expirations;
ALTER INDEX work_held RENAME TO work_locked;
UPDATE work SET lane = 'chunks' WHERE lane = 'clips';

ALTER TABLE frames RENAME alone TO independent;

ALTER TABLE tallies RENAME TO counters;
ALTER TABLE counters RENAME seconds TO total;
ALTER INDEX tallies_pkey RENAME TO counters_pkey;
UPDATE counters SET event = 'completion' WHERE event = 'ending';
"""


def upgrade() -> None:
    op.execute(RENAMES)
