-- How attempts and runs end, and what follows from that.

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
        EXIT WHEN parent.loops > 1 AND EXISTS (  -- a loop beside this one did not succeed
            SELECT FROM pgtick._history h
            WHERE (h.job_id, h.scheduled_at, h.origin) = (parent.id, run.scheduled_at, run.origin)
              AND h.status <> 'succeeded');
        INSERT INTO pgtick._met VALUES (child.id, parent.id) ON CONFLICT DO NOTHING;
        CONTINUE WHEN EXISTS (
            SELECT FROM pgtick._dependency d
            WHERE d.job_id = child.id AND (
                NOT EXISTS (SELECT FROM pgtick._met m WHERE (m.job_id, m.parent_id) = (d.job_id, d.parent_id))
                OR (d.parent_id <> parent.id OR parent.loops > 1) AND EXISTS (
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

    IF run.status = 'succeeded' THEN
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
        VALUES (job.id, run.status, run.started_at, run.finished_at, run.message,
                CASE WHEN run.status = 'succeeded' THEN run.finished_at END)
        ON CONFLICT (job_id) DO UPDATE
        SET status = excluded.status, started_at = excluded.started_at, message = excluded.message,
            finished_at = excluded.finished_at,
            succeeded_at = coalesce(excluded.succeeded_at, s.succeeded_at);
    END IF;
    IF NOT interrupted AND run.origin <> 'backfill' THEN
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

-- Moves runs to the history. An ending counts only with the ticket that the run still has.
CREATE OR REPLACE FUNCTION pgtick._end(endings json, node_name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    item record;
    freed bigint[];
BEGIN
    FOR item IN
        WITH ended AS (
            DELETE FROM pgtick._flight f
            USING json_to_recordset(endings) AS e (
                id bigint, ticket bigint, status text, started float8, finished float8, pid integer,
                command text, message text, sqlstate text, output text, notices text, calls bigint,
                rows bigint, node text, steps json, interrupted boolean, special boolean, history text,
                ignored text, woken boolean)
            WHERE pgtick._probe(f.id, e.id) AND f.ticket IS NOT DISTINCT FROM e.ticket
            RETURNING ROW(
                f.id, f.job_id, f.scheduled_at, coalesce(to_timestamp(e.started), f.started_at),
                coalesce(to_timestamp(e.finished), clock_timestamp()), f.owner, f.attempt,
                coalesce(e.pid, f.pid), e.status, f.origin, f.job_name, pg_get_userbyid(f.owner),
                f.database, coalesce(e.node, node_name), e.command, e.message, e.sqlstate, e.output,
                e.notices, e.calls, e.rows, NULL, NULL, f.backfill_id
            )::pgtick._history AS run, e.steps, e.interrupted IS TRUE AS interrupted,
            e.ignored, e.woken OR f.nudge = 'wake' AS woken,
            e.special OR f.origin = 'backfill' OR e.status <> 'succeeded' OR e.ignored IS NOT NULL
                AS special,
            e.history IS NULL OR e.history = 'all' OR f.origin = 'manual'
                OR e.history = 'failures' AND (e.status <> 'succeeded' OR e.ignored IS NOT NULL) AS kept
        ), stored AS (
            INSERT INTO pgtick._history SELECT (run).* FROM ended WHERE kept
        )
        SELECT * FROM (
            SELECT *, special
                OR (SELECT true FROM pgtick._incident WHERE job_id = (run).job_id LIMIT 1)
                OR (SELECT true FROM pgtick._dependency WHERE parent_id = (run).job_id LIMIT 1)
                AS has_sequel,
                (SELECT true FROM pgtick._flight
                 WHERE job_id = (run).job_id AND state >= 'held' LIMIT 1) AS has_waiting
            FROM ended OFFSET 0
        ) AS e WHERE has_sequel OR has_waiting OR steps IS NOT NULL
    LOOP
        IF NOT item.kept THEN
            DELETE FROM pgtick._attempt WHERE run_id = (item.run).id;
            DELETE FROM pgtick._step_run WHERE run_id = (item.run).id;
        ELSIF item.steps IS NOT NULL THEN
            PERFORM pgtick._record_steps(
                (item.run).id, (item.run).job_id, (item.run).owner, (item.run).attempt,
                (item.run).node, item.steps);
        END IF;
        IF item.has_sequel THEN
            PERFORM pgtick._follow_up(item.run, item.interrupted, item.ignored, item.woken);
        END IF;
        IF item.has_waiting THEN
            freed := freed || (item.run).job_id;
        END IF;
    END LOOP;
    IF freed IS NOT NULL THEN
        PERFORM pgtick._admit(VARIADIC freed);
    END IF;
END $$;

-- Of these runs, ends those that no node has and that have nothing to settle. `interrupted`
-- means that the job was paused or removed, which says nothing about how it would have gone.
CREATE OR REPLACE FUNCTION pgtick._end_waiting(ids bigint[], why text, interrupted boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    endings json := json_agg(json_build_object(
        'id', id, 'message', why, 'interrupted', interrupted,
        'status', CASE WHEN interrupted AND attempt = 1 AND started_at IS NULL
                       THEN 'skipped' ELSE 'cancelled' END,
        'command', (SELECT command FROM pgtick._job j WHERE j.id = f.job_id AND j.owner = f.owner),
        'calls', progress -> 'calls', 'rows', progress -> 'rows'
    )) FROM pgtick._flight f WHERE id = ANY (ids) AND state <> 'taken' AND orphan IS NULL;
BEGIN
    IF endings IS NOT NULL THEN
        PERFORM pgtick._end(endings, NULL);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgtick._record_steps(
    run bigint, job bigint, role regrole, run_attempt integer, node_name text, steps json
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO pgtick._step_run (
        run_id, job_id, owner, attempt, node, step_id, name, kind, command, parameters,
        ignore_error, status, started_at, finished_at, message, sqlstate, output, exit_status)
    SELECT run, job, role, run_attempt, node_name, s.step_id, s.name, s.kind, s.command, s.parameters,
           s.ignore_error, s.status, to_timestamp(s.started), to_timestamp(s.finished), s.message,
           s.sqlstate, s.output, s.exit_status
    FROM json_to_recordset(steps) AS s (
        step_id bigint, name text, kind text, command text, parameters text, ignore_error boolean,
        status text, started float8, finished float8, message text, sqlstate text, output text,
        exit_status integer)
    ON CONFLICT DO NOTHING;
END $$;

-- Puts runs back in the queue: for a retry, for another node, or to be settled as orphans.
CREATE OR REPLACE FUNCTION pgtick._hand_back(returns json, node_name text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    item record;
    run pgtick._flight;
BEGIN
    FOR item IN
        SELECT * FROM json_to_recordset(returns) AS r (
            id bigint, ticket bigint, delay float8, progress jsonb, steps json, status text,
            started float8, finished float8, pid integer, message text, sqlstate text, node text,
            note text, orphan jsonb, untouched boolean, carry json, woken boolean, command text)
    LOOP
        run := f FROM pgtick._flight f WHERE id = item.id AND ticket = item.ticket FOR UPDATE;
        CONTINUE WHEN run.id IS NULL;
        IF item.steps IS NOT NULL THEN
            PERFORM pgtick._record_steps(
                run.id, run.job_id, run.owner, run.attempt, coalesce(item.node, node_name), item.steps);
        END IF;
        IF item.progress IS NOT NULL THEN  -- nothing is in doubt
            UPDATE pgtick._flight
            SET progress = nullif(item.progress, '{}'), carry = coalesce(item.carry, carry),
                xid = NULL, pending = NULL, started_at = coalesce(started_at, to_timestamp(item.started))
            WHERE id = run.id;
        END IF;
        IF item.orphan IS NOT NULL OR item.untouched AND run.orphan IS NOT NULL THEN
            PERFORM pgtick._orphan(ARRAY[run.id], item.orphan);
            UPDATE pgtick._flight SET ready_at = clock_timestamp() + make_interval(secs => item.delay)
            WHERE id = run.id AND item.delay > 0;
            CONTINUE;
        END IF;
        IF run.cancel_reason IS NOT NULL THEN
            PERFORM pgtick._end(json_build_array(json_build_object(
                'id', run.id, 'ticket', run.ticket, 'status', 'cancelled', 'message', run.cancel_reason,
                'pid', item.pid, 'command', item.command, 'node', item.node,
                'calls', coalesce(item.progress, run.progress) -> 'calls',
                'rows', coalesce(item.progress, run.progress) -> 'rows')), node_name);
            CONTINUE;
        END IF;
        IF item.status IS NOT NULL THEN  -- the attempt is over
            INSERT INTO pgtick._attempt VALUES (
                run.id, run.attempt, run.job_id, run.owner, item.status,
                coalesce(to_timestamp(item.started), run.started_at), to_timestamp(item.finished),
                coalesce(item.node, node_name), coalesce(item.pid, run.pid), item.message, item.sqlstate);
            -- A batch loop may run, and be retried, for ever.
            DELETE FROM pgtick._attempt WHERE run_id = run.id AND attempt <= run.attempt - 1000;
        END IF;
        UPDATE pgtick._flight f
        SET state = 'ready', node_id = NULL, ticket = NULL, holds = NULL, pid = NULL,
            orphan = NULL, nudge = NULL, message = item.note,
            attempt = attempt + (item.status IS NOT NULL)::int,
            started_at = CASE WHEN item.status IS NULL THEN started_at END,
            ready_at = CASE WHEN item.untouched THEN ready_at
                            WHEN nudge = 'wake' OR item.woken THEN clock_timestamp()
                            ELSE clock_timestamp() + make_interval(secs => item.delay) END,
            -- With no job left, any node may take it, to end it.
            lane = coalesce((SELECT lane FROM pgtick._job WHERE id = f.job_id), '[0,"",null,null,null]')
        WHERE id = run.id;
        IF item.untouched THEN
            NOTIFY pgtick;
        END IF;
    END LOOP;
END $$;

-- Takes attempts away from their node, which fences it out. Settling one needs only a login as
-- its owner, so its lane asks for nothing else; it keeps its place in its group meanwhile.
CREATE OR REPLACE FUNCTION pgtick._orphan(ids bigint[], facts jsonb) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pgtick._flight
    SET state = 'ready', node_id = NULL, ticket = NULL, nudge = NULL, orphan = coalesce(orphan, facts),
        ready_at = least(ready_at, clock_timestamp()),
        lane = json_build_array(owner::oid::bigint, database, NULL, NULL, NULL),
        message = 'its attempt was cut short and is being settled'
    WHERE id = ANY (ids);
    IF FOUND THEN
        NOTIFY pgtick;
    END IF;
END $$;
