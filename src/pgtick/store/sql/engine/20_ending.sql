-- How attempts and runs end.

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
