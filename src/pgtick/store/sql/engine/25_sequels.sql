-- What follows from the end of a run: alerts, dependent jobs, brakes and the next due time.

CREATE OR REPLACE FUNCTION pgtick._raise_alert(job pgtick._job, kind text, run bigint, message text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO pgtick._alert (kind, job_id, job_name, owner, run_id, message, channels)
    VALUES (kind, job.id, job.name, job.owner, run, message, job.alerts);
END $$;

-- Gives how often this has happened since the job last succeeded. Only the first time alerts.
CREATE OR REPLACE FUNCTION pgtick._open_incident(
    job pgtick._job, trouble text, run bigint, message text
) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    times integer;
BEGIN
    INSERT INTO pgtick._incident AS i (job_id, kind) VALUES (job.id, trouble)
    ON CONFLICT (job_id, kind) DO UPDATE SET count = i.count + 1
    RETURNING count INTO times;
    IF times = 1 THEN
        PERFORM pgtick._raise_alert(job, trouble, run, message);
    END IF;
    RETURN times;
END $$;

-- A job that waits for others runs once each has succeeded since its last turn and none is still
-- at work. A parent that does not succeed has it, and all below it, recorded as skipped.
CREATE OR REPLACE FUNCTION pgtick._tell_dependents(parent pgtick._job, run pgtick._history)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    child pgtick._job;
BEGIN
    IF run.status <> 'succeeded' THEN
        DELETE FROM pgtick._met WHERE parent_id = parent.id AND job_id = ANY (ARRAY(
            SELECT job_id FROM pgtick._dependency WHERE parent_id = parent.id));
        INSERT INTO pgtick._history (
            id, job_id, job_name, owner, owner_name, database, origin, attempt, status, message,
            scheduled_at, finished_at)
        WITH RECURSIVE below (id) AS (
            SELECT parent.id
            UNION SELECT d.job_id FROM below
                  JOIN pgtick._dependency d ON pgtick._probe(d.parent_id, below.id)
        )
        SELECT nextval('pgtick._run_id_seq'), j.id, j.name, j.owner, j.owner_name, j.database,
               'dependency', 0, 'skipped',
               format('it depends on "%s", whose run %s ended as %s', parent.name, run.id, run.status),
               run.scheduled_at, clock_timestamp()
        FROM below JOIN pgtick._job j ON pgtick._probe(j.id, below.id)
        WHERE j.id <> parent.id AND j.active AND j.history <> 'none';
        RETURN;
    END IF;
    FOR child IN
        SELECT j.* FROM pgtick._dependency d JOIN pgtick._job j ON pgtick._probe(j.id, d.job_id)
        WHERE d.parent_id = parent.id AND j.active
    LOOP
        INSERT INTO pgtick._met VALUES (child.id, parent.id) ON CONFLICT DO NOTHING;
        CONTINUE WHEN EXISTS (
            SELECT FROM pgtick._dependency d
            WHERE d.job_id = child.id AND (
                NOT EXISTS (SELECT FROM pgtick._met m WHERE (m.job_id, m.parent_id) = (d.job_id, d.parent_id))
                OR d.parent_id <> parent.id AND EXISTS (
                    SELECT FROM pgtick._flight f
                    WHERE f.job_id = d.parent_id AND f.state <= 'held' AND f.origin <> 'backfill'
                      AND f.scheduled_at <= run.scheduled_at)));
        DELETE FROM pgtick._met WHERE job_id = child.id;
        PERFORM pgtick._request_run(child, run.scheduled_at, 'dependency');
    END LOOP;
END $$;

-- Sees to it that a run of the job starts after now. One that has yet to start will do.
CREATE OR REPLACE FUNCTION pgtick._request_run(job pgtick._job, due timestamptz, cause text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (
        SELECT FROM pgtick._flight
        WHERE job_id = job.id AND state BETWEEN 'ready' AND 'held' AND origin = cause
          AND attempt = 1 AND started_at IS NULL AND orphan IS NULL
    ) THEN
        PERFORM pgtick._add_run(job, due, cause);
        PERFORM pgtick._admit(job.id);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgtick._follow_up(
    run pgtick._history, interrupted boolean, ignored text, woken boolean
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    job pgtick._job := j FROM pgtick._job j WHERE id = run.job_id;
    plan_kind text := kind FROM pgtick._plan WHERE job_id = run.job_id;
    is_partial boolean := false;
    mended text[];
    next_step text;
BEGIN
    UPDATE pgtick._backfill
    SET succeeded = succeeded + (run.status = 'succeeded')::int,
        failed = failed + (run.status <> 'succeeded')::int
    WHERE id = run.backfill_id;
    IF job.id IS NULL THEN
        RETURN;
    END IF;

    IF run.status = 'succeeded' AND job.loops > 1 THEN  -- it counts once all its loops have
        is_partial := EXISTS (
            SELECT FROM pgtick._any_run r
            WHERE (r.job_id, r.scheduled_at, r.origin) = (job.id, run.scheduled_at, run.origin)
              AND r.status <> 'succeeded');
    END IF;
    IF run.status = 'succeeded' AND NOT is_partial THEN
        WITH closed AS (
            DELETE FROM pgtick._incident
            WHERE job_id = job.id AND (ignored IS NULL OR kind <> 'ignored_error') RETURNING kind
        ) SELECT array_agg(kind) INTO mended FROM closed;
        IF ignored IS NOT NULL THEN
            PERFORM pgtick._open_incident(job, 'ignored_error', run.id, ignored);
        ELSIF mended && '{failure,ignored_error,unknown,no_success,stuck}' THEN
            PERFORM pgtick._raise_alert(job, 'recovery', run.id, 'the job has succeeded again');
        END IF;
        next_step := CASE WHEN job.remove_after_success THEN 'remove' END;
    ELSIF run.status = 'failed' THEN
        IF pgtick._open_incident(job, 'failure', run.id, run.message) >= job.pause_after_failures THEN
            next_step := 'pause';
        END IF;
    ELSIF run.status = 'unknown' THEN
        PERFORM pgtick._open_incident(job, 'unknown', run.id, run.message);
    END IF;

    IF job.history <> 'all' THEN
        INSERT INTO pgtick._summary AS s
        VALUES (job.id, run.owner, run.status, run.started_at, run.finished_at, run.message,
                CASE WHEN run.status = 'succeeded' THEN run.finished_at END)
        ON CONFLICT (job_id) DO UPDATE
        SET status = excluded.status, started_at = excluded.started_at, message = excluded.message,
            owner = excluded.owner, finished_at = excluded.finished_at,
            succeeded_at = coalesce(excluded.succeeded_at, s.succeeded_at);
    END IF;
    IF NOT (interrupted OR is_partial) AND run.origin <> 'backfill' THEN
        PERFORM pgtick._tell_dependents(job, run);
    END IF;

    -- A loop goes on where it was. Any other run that has begun would repeat what it had done.
    IF plan_kind = 'once' AND run.origin = 'schedule' AND (interrupted OR next_step = 'pause')
        AND (run.status = 'skipped' OR job.repeat <> 'off')
    THEN
        UPDATE pgtick._plan SET last_at = NULL WHERE job_id = job.id;  -- due again when resumed
        INSERT INTO pgtick._replan (job_id) VALUES (job.id);
    ELSIF plan_kind = 'after' AND run.origin IN ('schedule', 'catch_up') THEN
        UPDATE pgtick._plan SET ended_at = CASE WHEN woken IS NOT TRUE THEN run.finished_at END
        WHERE job_id = job.id;
        INSERT INTO pgtick._replan (job_id) VALUES (job.id);
    END IF;
    IF next_step IS NOT NULL THEN
        -- The job's row may be locked, so it changes later. It stops being due now.
        INSERT INTO pgtick._aftermath VALUES (job.id, next_step) ON CONFLICT DO NOTHING;
        UPDATE pgtick._plan SET next_at = NULL WHERE job_id = job.id;
        PERFORM pgtick._end_waiting(ARRAY(
            SELECT id FROM pgtick._flight
            WHERE job_id = job.id AND origin <> 'manual' AND started_at IS NULL
        ), CASE next_step WHEN 'pause' THEN 'the job was paused' ELSE 'the job was removed' END, true);
    END IF;
END $$;
