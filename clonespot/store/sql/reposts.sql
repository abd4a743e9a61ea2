-- The statements of reposts.py. Two jobs are identical if they have the same owner, content and
-- options that affect the result. All lookups use the index jobs_content.

-- name: lock_content
SELECT pg_advisory_xact_lock(1668050801, content_hash)
FROM (
    SELECT DISTINCT hashtext(owner || sha256) AS content_hash FROM jobs WHERE id = ANY(:job_ids)
    ORDER BY content_hash) AS contents;

-- name: lock_claimed_job
SELECT * FROM jobs WHERE id = :job_id FOR NO KEY UPDATE;

-- name: find_original
-- A null :localizer_model, which means unknown, matches any localizer.
WITH identical AS MATERIALIZED (
    SELECT id, finished_at, localizer_model FROM jobs
    WHERE sha256 = :sha256 AND owner = :owner AND duplicate_of IS NULL AND status = 'done'
        AND (thorough, threshold, sample_fps, timestamps) IS NOT DISTINCT FROM
            (:thorough, :threshold, :sample_fps, CAST(:timestamps AS bigint[]))
        AND screen_model = :screen_model
        AND coalesce(localizer_model = :localizer_model, true))
SELECT id, localizer_model FROM identical ORDER BY finished_at LIMIT 1;

-- name: find_running_job
SELECT id, priority FROM jobs
WHERE sha256 = :sha256 AND owner = :owner AND duplicate_of IS NULL
    AND status IN ('screening', 'localizing')
    AND (thorough, threshold, sample_fps, timestamps) IS NOT DISTINCT FROM
        (:thorough, :threshold, :sample_fps, CAST(:timestamps AS bigint[]))
    AND NOT (SELECT may_be_repost FROM work WHERE job_id = jobs.id LIMIT 1);

-- name: start_analysis
UPDATE work SET may_be_repost = false
WHERE id = :work_id AND lease = :lease AND locked_until > clock_timestamp();

-- name: set_screen_model
UPDATE jobs SET screen_model = :screen_model WHERE id = :job_id;

-- name: defer_repost
-- The delay grows with the time waited, so that many reposts of a long video poll rarely.
WITH deferred AS (
    UPDATE work SET lease = NULL, task_id = NULL, locked_until = clock_timestamp()
        + least((clock_timestamp() - queued_at) / 4, interval '10 seconds')
    WHERE id = :work_id AND lease = :lease AND locked_until > clock_timestamp()
    RETURNING job_id)
UPDATE jobs SET status = 'queued' FROM deferred WHERE id = deferred.job_id;

-- name: promote_bulk_work
-- Moves the job's work from the bulk lane to the lane of a normal job, behind that lane's head.
WITH locked AS (
    SELECT id FROM work WHERE job_id = :job_id AND lane = 'bulk' FOR UPDATE SKIP LOCKED),
promoted AS (
    SELECT id, row_number() OVER (ORDER BY id) AS position,
        (SELECT CASE steps WHEN 2 THEN 'normal' ELSE 'chunks' END FROM jobs WHERE id = :job_id)
            AS lane
    FROM locked)
UPDATE work SET lane = promoted.lane, virtual_time = position + coalesce(
    (SELECT virtual_time FROM work AS head
     WHERE head.stage = work.stage AND head.lane = promoted.lane AND head.locked_until IS NULL
     ORDER BY virtual_time LIMIT 1),
    0)
FROM promoted WHERE work.id = promoted.id;

-- name: copy_result
-- A duplicate gets its own copy of every row, so that it survives the original's erasure.
WITH copied_frames AS (
    INSERT INTO frames (
        job_id, index, timestamp_ms, until_ms, independent, width, height, verdict, score,
        screen_score, localized, mask, analysis_scale, repetitions, damage)
    SELECT :job_id, index, timestamp_ms, until_ms, independent, width, height, verdict, score,
        screen_score, localized, mask, analysis_scale, repetitions, damage
    FROM frames WHERE job_id = :original_id),
copied_clones AS (
    INSERT INTO clones (
        job_id, frame, index, source_box, source_area, target_box, target_area, score,
        direction_confidence, rotation_degrees, scale, mirrored)
    SELECT :job_id, frame, index, source_box, source_area, target_box, target_area, score,
        direction_confidence, rotation_degrees, scale, mirrored
    FROM clones WHERE job_id = :original_id),
copied_reviews AS (
    INSERT INTO reviews (job_id, decision, note, reviewer, key_id, created_at)
    SELECT :job_id, decision, note, reviewer, key_id, created_at
    FROM reviews WHERE job_id = :original_id AND undone_at IS NULL ORDER BY id)
UPDATE jobs SET status = 'done', duplicate_of = :original_id,
    (kind, width, height, duration_ms, verdict, score, screen_score, localized, frame, segments,
     analysis_scale, repetitions, screen_model, localizer_model, decision, decided_at, media) = (
        SELECT kind, width, height, duration_ms, verdict, score, screen_score, localized, frame,
            segments, analysis_scale, repetitions, screen_model, localizer_model, decision,
            decided_at, CASE verdict WHEN 'clean' THEN 'clean' ELSE 'flagged' END
        FROM jobs WHERE id = :original_id),
    finished_at = clock_timestamp(), finished_by = pg_current_xact_id()::text::bigint
WHERE id = :job_id
RETURNING verdict, score, localized, decision, pg_notify('clonespot_completed', id::text);

-- name: promote_oldest_duplicate
-- Makes the oldest surviving duplicate of :original_id the original of the others.
WITH successor AS (
    SELECT id FROM jobs WHERE duplicate_of = :original_id AND id <> ALL(:erased_ids)
    ORDER BY created_at, id LIMIT 1)
UPDATE jobs SET duplicate_of = nullif((SELECT id FROM successor), id)
WHERE duplicate_of = :original_id;
