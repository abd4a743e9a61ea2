from pathlib import Path
from uuid import UUID

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from sqlalchemy import text

from clonespot import migrations
from clonespot.api.metrics import render_metrics
from clonespot.errors import UserError
from clonespot.migrations import migrate
from clonespot.results import Stage
from clonespot.store import jobs, schema, tables
from clonespot.store.scheduling import Lane
from tests.support.jobs import claim_next, complete_chunk

QUEUED_ID, DONE_ID = (f"00000000-0000-0000-0000-00000000000{digit}" for digit in "12")
ROWS_0001 = f"""
INSERT INTO api_keys VALUES ('key', 'digest', 'moderator', 'moderate');
INSERT INTO jobs (id, owner, status, priority, thorough, sha256)
    VALUES ('{QUEUED_ID}', 'a', 'localizing', 'normal', false, '1');
INSERT INTO work (job_id, stage, owner, line, turn, span, lapses)
    VALUES ('{QUEUED_ID}', 'localize', 'a', 'clips', 7, '{{"first": 30, "alone": [30]}}', 1);
INSERT INTO jobs (id, owner, status, priority, thorough, verdict, threshold, decision, finished_at)
    VALUES ('{DONE_ID}', 'b', 'done', 'normal', false, 'forged', 0.4, 'confirmed', now());
INSERT INTO reviews (job_id, decision, reviewer, key_id, created_at)
    VALUES ('{DONE_ID}', 'confirmed', 'moderator', 'key', '2026-01-02T00:00Z');
INSERT INTO webhooks (id, job_id, type, url, receivers, created_at)
    VALUES (gen_random_uuid(), '{DONE_ID}', 'job.finished', 'url', ARRAY['host'], now());
INSERT INTO tallies VALUES ('ending', 'forged', 0, 0, 5, 0);
"""


def test_migrated_schema_matches_table_definitions(engine):
    migrate(engine)  # idempotent
    with engine.connect() as db:
        schema.check_revision(db)
        context = MigrationContext.configure(db, opts={"version_table": "clonespot_version"})
        assert compare_metadata(context, tables.metadata) == []


def test_upgrade_from_0001_keeps_queued_work_reviews_and_counters(engine, monkeypatch):
    with engine.begin() as db:
        db.execute(text("DROP SCHEMA moderation, public CASCADE; CREATE SCHEMA public"))
        config = Config(attributes={"connection": db})
        config.set_main_option("script_location", str(Path(migrations.__file__).parent))
        command.upgrade(config, "0001")
        db.exec_driver_sql(ROWS_0001)
    monkeypatch.setenv("CLONESPOT_THRESHOLD", "0.8")
    migrate(engine)

    with engine.begin() as db:
        claim = claim_next(db, Stage.LOCALIZE)
        assert (claim.lane, claim.threshold, claim.isolated) == (Lane.CHUNKS, 0.8, True)
        assert (claim.chunk.independent_indices, claim.may_be_repost) == ([30], False)
        assert complete_chunk(db, claim)
        done = jobs.get_job_row(db, UUID(DONE_ID), None)
        assert (done.threshold, done.decided_at.date().isoformat()) == (0.4, "2026-01-02")
        assert db.scalar(text("SELECT owner FROM webhooks")) == "b"
        lines = render_metrics(db).decode().splitlines()
    assert 'clonespot_verdicts_total{verdict="forged"} 5.0' in lines
    assert "clonespot_score_count 1.0" in lines


def test_database_from_newer_release_is_rejected(engine):
    with engine.begin() as db:
        db.execute(text("UPDATE clonespot_version SET version_num = 'future'"))
    with pytest.raises(UserError, match="newer clonespot"):
        migrate(engine)
