-- The job queue's statements, loaded by lifecycle.py and scheduling.py.
--
-- A work row is claimable while `locked_until` is null. It is leased while `lease` is set and
-- `locked_until` is in the future, and deferred while only `locked_until` is set.
--
-- Fencing: a worker's write matches only while its token, :lease, is the row's unexpired lease.
-- Lock order: a job's row before its work rows.
-- Fair queuing: rows are claimed in order of `virtual_time`. A new row follows its owner's last
-- claimable row in the same stage and lane; if there is none, it follows the lane's head.

-- name: enqueue_job
-- Inserts nothing if the owner's backlog is full or the idempotency key exists.
WITH job AS (
    INSERT INTO jobs (
        id, owner, status, idempotency_key, fingerprint, kind, sha256, url, timestamps, reference,
        metadata, priority, thorough, sample_fps, webhook_url, recheck_of, requested_threshold,
        threshold)
    SELECT :id, :owner, 'queued', :idempotency_key, :fingerprint, :kind, :sha256, :url, :timestamps,
        :reference, :metadata, :priority, :thorough, :sample_fps, :webhook_url, :recheck_of,
        :threshold, :effective_threshold
    WHERE NOT EXISTS (
        SELECT FROM work WHERE owner = :owner AND lane = ANY(:backlog_lanes) AND is_last_chunk
        OFFSET :max_backlog - 1)
    ON CONFLICT (owner, idempotency_key) WHERE idempotency_key IS NOT NULL DO NOTHING
    RETURNING *),
queued AS (
    INSERT INTO work (job_id, stage, owner, lane, may_be_repost, virtual_time)
    SELECT id, :stage, :owner, :priority, recheck_of IS NULL, 1 + coalesce(
        (SELECT virtual_time FROM work
         WHERE owner = :owner AND lane = :priority AND stage = :stage AND locked_until IS NULL
         ORDER BY virtual_time DESC LIMIT 1),
        (SELECT virtual_time FROM work
         WHERE stage = :stage AND lane = :priority AND locked_until IS NULL
         ORDER BY virtual_time LIMIT 1),
        0)
    FROM job)
SELECT * FROM job;

-- name: select_job_by_idempotency_key
SELECT * FROM jobs WHERE owner = :owner AND idempotency_key = :idempotency_key;

-- name: claim_work
-- Leases rows from the heads of :lanes, in that order, up to :max_rows and :max_slots. A video
-- chunk takes 16 slots: it holds a decoder and costs as much as many images. `may_be_repost` is
-- cleared if the owner has no other job with this content, which is the usual case.
WITH head AS (
    SELECT claimable.id, claimable.job_id
    FROM unnest(CAST(:lanes AS text[])) WITH ORDINALITY AS lanes (name, rank),
        LATERAL (
            SELECT id, job_id FROM work
            WHERE stage = :stage AND lane = lanes.name AND locked_until IS NULL
                AND owner <> ALL(:excluded_owners)
                AND (:include_isolated OR crashes + lease_expirations = 0)
            ORDER BY virtual_time, id LIMIT :max_rows
            FOR UPDATE SKIP LOCKED) AS claimable
    ORDER BY lanes.rank LIMIT :max_rows),
sized AS (
    SELECT id, (
        SELECT CASE WHEN kind = 'video' THEN 16 ELSE 1 END FROM jobs WHERE jobs.id = head.job_id
    ) AS slots
    FROM head),
cumulative AS (
    SELECT id, sum(slots) OVER (ROWS UNBOUNDED PRECEDING) AS slots FROM sized),
claimed AS (
    UPDATE work SET lease = :lease, task_id = :task_id,
        locked_until = clock_timestamp() + make_interval(secs => :lease_seconds),
        may_be_repost = may_be_repost AND (stage <> 'screen' OR (
            SELECT EXISTS (
                SELECT FROM jobs AS other
                WHERE other.sha256 = job.sha256 AND other.owner = job.owner AND other.id <> job.id)
            FROM jobs AS job WHERE job.id = work.job_id))
    WHERE id = ANY(ARRAY(SELECT id FROM cumulative WHERE slots <= :max_slots))
    RETURNING id, job_id, lane, chunk, may_be_repost, crashes + lease_expirations > 0 AS isolated),
started AS (
    -- `status || ''` keeps the planner from scanning the status index, which holds the backlog.
    UPDATE jobs SET status = 'screening'
    WHERE CAST(:stage AS text) = 'screen' AND id = ANY(ARRAY(
        SELECT id FROM jobs
        WHERE id = ANY(ARRAY(SELECT job_id FROM claimed)) AND status || '' = 'queued'
        FOR NO KEY UPDATE SKIP LOCKED)))
SELECT claimed.id AS work_id, job_id, lane, chunk, isolated, steps = 2 AS is_whole_job, thorough,
    owner, threshold, sample_fps, timestamps, url, may_be_repost,
    webhook_url IS NOT NULL AS has_webhook,
    (SELECT slots FROM sized WHERE sized.id = claimed.id) AS batch_slots
FROM claimed JOIN jobs ON jobs.id = job_id;

-- name: renew_lease
UPDATE work SET locked_until = clock_timestamp() + make_interval(secs => :lease_seconds)
WHERE id = :work_id AND lease = :lease AND locked_until > clock_timestamp();

-- name: renew_task_leases
UPDATE work SET locked_until = clock_timestamp() + make_interval(secs => :lease_seconds)
WHERE id = ANY(ARRAY(
    SELECT id FROM work WHERE task_id = :task_id AND locked_until > clock_timestamp()
    FOR UPDATE SKIP LOCKED));

-- name: lock_jobs
SELECT FROM jobs WHERE id = ANY(:job_ids) ORDER BY id FOR NO KEY UPDATE;

-- name: advance_stage
-- Requeues a leased row in :stage and updates its job. Null job parameters change nothing.
WITH advanced AS (
    UPDATE work SET lease = NULL, locked_until = NULL, task_id = NULL, stage = :stage,
        chunk = :chunk, crashes = 0, lease_expirations = 0, queued_at = now(),
        virtual_time = 1 + coalesce(
            (SELECT virtual_time FROM work AS own
             WHERE own.owner = work.owner AND own.lane = work.lane AND own.stage = :stage
                 AND own.locked_until IS NULL
             ORDER BY virtual_time DESC LIMIT 1),
            (SELECT virtual_time FROM work AS head
             WHERE head.stage = :stage AND head.lane = work.lane AND head.locked_until IS NULL
             ORDER BY virtual_time LIMIT 1),
            0)
    WHERE id = :work_id AND lease = :lease AND locked_until > clock_timestamp()
        AND job_id = (SELECT id FROM jobs WHERE id = :job_id FOR NO KEY UPDATE)
    RETURNING job_id)
UPDATE jobs SET status = :status, steps_done = steps_done + :step_count,
    kind = coalesce(:kind, kind), sha256 = coalesce(:sha256, sha256)
FROM advanced WHERE id = advanced.job_id;

-- name: delete_leased_work
-- :work_ids, :leases and :job_ids are parallel arrays.
DELETE FROM work
WHERE (
    SELECT count(*) FROM (
        SELECT FROM jobs WHERE id = ANY(:job_ids) ORDER BY id FOR NO KEY UPDATE) AS locked) > 0
    AND id = ANY(:work_ids) AND locked_until > clock_timestamp()
    AND lease = (CAST(:leases AS uuid[]))[array_position(CAST(:work_ids AS bigint[]), id)]
RETURNING id, lease;

-- name: delete_job_work
DELETE FROM work WHERE job_id = (SELECT id FROM jobs WHERE id = :job_id FOR NO KEY UPDATE);

-- name: enqueue_chunks
WITH job AS (
    UPDATE jobs SET status = 'screening', steps = 2 * cardinality(CAST(:chunks AS text[]))
    WHERE id = :job_id
    RETURNING id, owner)
INSERT INTO work (job_id, stage, owner, lane, chunk, is_last_chunk, virtual_time)
SELECT id, 'screen', owner, :lane, CAST(chunk AS jsonb), position = cardinality(:chunks),
    position + coalesce(
        (SELECT virtual_time FROM work
         WHERE owner = job.owner AND lane = :lane AND stage = 'screen' AND locked_until IS NULL
         ORDER BY virtual_time DESC LIMIT 1),
        (SELECT virtual_time FROM work
         WHERE stage = 'screen' AND lane = :lane AND locked_until IS NULL
         ORDER BY virtual_time LIMIT 1),
        0)
FROM job, unnest(CAST(:chunks AS text[])) WITH ORDINALITY AS chunks (chunk, position);

-- name: record_job_progress
UPDATE jobs SET steps_done = steps_done + :step_count,
    localizer_model = coalesce(:localizer_model, localizer_model)
WHERE id = :job_id
RETURNING steps - steps_done AS remaining_steps, localizer_model;

-- name: mark_job_done
UPDATE jobs SET status = 'done', kind = :kind, width = :width, height = :height,
    duration_ms = :duration_ms, verdict = :verdict, score = :score,
    analysis_scale = :analysis_scale, repetitions = :repetitions,
    screen_score = :screen_score, localized = :localized, frame = :frame, segments = :segments,
    screen_model = :screen_model, localizer_model = :localizer_model,
    media = CASE CAST(:verdict AS text) WHEN 'clean' THEN 'clean' ELSE 'flagged' END,
    finished_at = clock_timestamp(), finished_by = pg_current_xact_id()::text::bigint
WHERE id = :job_id
RETURNING pg_notify('clonespot_completed', id::text);

-- name: mark_job_failed
UPDATE jobs SET status = 'failed', error_code = :code, error_message = :message, media = 'flagged',
    finished_at = clock_timestamp(), finished_by = pg_current_xact_id()::text::bigint
WHERE id = :job_id
RETURNING webhook_url IS NOT NULL AS has_webhook, pg_notify('clonespot_completed', id::text);

-- name: defer_work
UPDATE work SET lease = NULL, task_id = NULL,
    locked_until = clock_timestamp() + make_interval(secs => :delay_seconds)
WHERE id = :work_id AND lease = :lease AND locked_until > clock_timestamp();

-- name: defer_task_work
UPDATE work SET lease = NULL, task_id = NULL,
    locked_until = clock_timestamp() + make_interval(secs => :delay_seconds)
WHERE task_id = :task_id AND locked_until > clock_timestamp();

-- name: defer_work_with_backoff
UPDATE work SET lease = NULL, task_id = NULL, crashes = crashes + 1,
    locked_until = clock_timestamp() + make_interval(secs => :delay_seconds * 3 ^ crashes)
WHERE id = :work_id AND lease = :lease AND locked_until > clock_timestamp()
    AND job_id = (SELECT id FROM jobs WHERE id = :job_id FOR NO KEY UPDATE)
RETURNING job_id, crashes;

-- name: requeue_crashed_work
-- The rows return to the head of their lanes.
UPDATE work SET lease = NULL, locked_until = NULL, task_id = NULL, crashes = crashes + 1,
    virtual_time = coalesce(
        (SELECT virtual_time FROM work AS head
         WHERE head.stage = work.stage AND head.lane = work.lane AND head.locked_until IS NULL
         ORDER BY virtual_time LIMIT 1),
        0)
WHERE task_id = :task_id AND locked_until > clock_timestamp()
RETURNING job_id, crashes;

-- name: has_expired_lease
SELECT count(*) > 0 FROM work WHERE locked_until <= now() AND lease IS NOT NULL;

-- name: requeue_expired_work
-- Rows whose lease or deferral has expired return to the head of their lanes.
WITH expired AS (
    SELECT id, lease IS NOT NULL AS lease_expired FROM work WHERE locked_until <= now()
    FOR UPDATE SKIP LOCKED)
UPDATE work SET lease = NULL, locked_until = NULL, task_id = NULL,
    lease_expirations = lease_expirations + (lease_expired AND :count_expirations)::int,
    virtual_time = coalesce(
        (SELECT virtual_time FROM work AS head
         WHERE head.stage = work.stage AND head.lane = work.lane AND head.locked_until IS NULL
         ORDER BY virtual_time LIMIT 1),
        0)
FROM expired WHERE work.id = expired.id
RETURNING job_id, lease_expired, lease_expirations;

-- name: count_claimable_work
SELECT stage, (
    SELECT count(*) FROM (
        SELECT FROM work WHERE work.stage = stages.stage AND locked_until IS NULL
        ORDER BY lane, virtual_time LIMIT :limit) AS head) AS row_count
FROM unnest(CAST(:stages AS text[])) AS stages (stage);
