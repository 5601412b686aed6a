-- Applying what people have changed and asked for.

-- schedule.timing.Timing, as JSON.
CREATE OR REPLACE FUNCTION pgtick._timing(j pgtick._job) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    excluded_dates date[];
BEGIN
    IF j.calendar IS NOT NULL THEN
        excluded_dates := dates FROM pgtick._calendar WHERE name = j.calendar;
    END IF;
    RETURN CASE WHEN j.id IS NOT NULL THEN json_strip_nulls(json_build_object(
        'schedule', j.schedule, 'timezone', j.timezone, 'day_rule', j.day_rule,
        'missed', j.missed, 'missed_grace', date_part('epoch', j.missed_grace),
        'starts_at', j.starts_at, 'ends_at', j.ends_at,
        'window_start', j.window_start, 'window_end', j.window_end, 'excluded_dates', excluded_dates
    )) END;
END $$;

-- Due times up to then, each with the jobs that share it and a login; and those logins.
CREATE OR REPLACE FUNCTION pgtick._due(until timestamptz) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        WITH shared AS MATERIALIZED (
            SELECT fire_at, next_at, timing COLLATE "C", j.owner::oid, j.database COLLATE "C",
                   array_agg(job_id) AS jobs
            FROM (SELECT * FROM pgtick._plan WHERE fire_at <= until ORDER BY fire_at LIMIT 50000) AS p
            LEFT JOIN pgtick._job j ON pgtick._probe(j.id, job_id)
            GROUP BY 1, 2, 3, 4, 5
        ) SELECT json_build_object(
            'groups', (SELECT json_agg(json_build_array(
                timing, next_at, fire_at, owner::bigint, database, jobs)) FROM shared),
            'logins', (SELECT json_agg(pgtick._login(owner, database COLLATE "default")) FROM (
                SELECT DISTINCT owner, database FROM shared WHERE fire_at > now() AND owner IS NOT NULL
            ) AS needed)));
END $$;

CREATE OR REPLACE FUNCTION pgtick._backfills_to_expand() RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    RETURN json_agg(json_build_object(
        'id', b.id, 'from', b.from_time, 'to', b.to_time, 'since', j.since,
        'timing', pgtick._timing(j)) ORDER BY b.id)
    FROM pgtick._backfill b LEFT JOIN pgtick._job j ON j.id = b.job_id WHERE b.total IS NULL;
END $$;

-- What a node needs to work out the next due time of the jobs that have changed.
CREATE OR REPLACE FUNCTION pgtick._jobs_to_plan(most integer) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    RETURN json_agg(changed) FROM (
        SELECT r.id AS request, r.job_id, j.active, j.since, j.random_pause, j.node,
               extract(epoch FROM j.jitter)::float8 AS jitter,
               pgtick._timing(j) AS timing,
               CASE WHEN p.job_id IS NOT NULL THEN to_json(p) END AS old,
               p.kind = 'after' AND (
                   SELECT true FROM pgtick._flight
                   WHERE job_id = r.job_id AND origin IN ('schedule', 'catch_up') LIMIT 1) AS busy,
               CASE WHEN j.node IS NULL THEN pg_postmaster_start_time()
                    ELSE (SELECT max(started_at) FROM pgtick._node WHERE name = j.node) END AS booted_at
        FROM (SELECT * FROM pgtick._replan ORDER BY id LIMIT most) AS r
        LEFT JOIN pgtick._job j ON pgtick._probe(j.id, r.job_id)
        LEFT JOIN pgtick._plan p ON pgtick._probe(p.job_id, r.job_id)
    ) AS changed;
END $$;

-- A plan counts only if the job's old one is still what the node read; if not, it is made again.
CREATE OR REPLACE FUNCTION pgtick._apply_plans(plans json) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    item record;
    job pgtick._job;
    why text;
BEGIN
    FOR item IN
        WITH valid AS (
            SELECT n.*, p.job_id IS NOT NULL AS existed, p.last_at AS previous
            FROM json_to_recordset(plans) AS n (
                requests bigint[], job_id bigint, next_at timestamptz, last_at timestamptz,
                since timestamptz, delay float8, kind text, timing text, missed json,
                old_next_at timestamptz, old_last_at timestamptz, old_ended_at timestamptz)
            LEFT JOIN pgtick._plan p ON pgtick._probe(p.job_id, n.job_id)
            WHERE (p.next_at, p.last_at, p.ended_at)
                      IS NOT DISTINCT FROM (n.old_next_at, n.old_last_at, n.old_ended_at)
              AND (SELECT true FROM pgtick._replan WHERE id = n.requests[cardinality(n.requests)])
        ), done AS (
            DELETE FROM pgtick._replan WHERE id = ANY (ARRAY(SELECT unnest(requests) FROM valid))
        ), written AS (
            INSERT INTO pgtick._plan (job_id, next_at, last_at, since, delay, kind, timing)
            SELECT job_id, CASE WHEN NOT EXISTS (
                       SELECT FROM pgtick._aftermath a WHERE a.job_id = valid.job_id) THEN next_at END,
                   last_at, since, make_interval(secs => delay), kind, timing
            FROM valid WHERE timing IS NOT NULL
            ON CONFLICT (job_id) DO UPDATE
            SET next_at = excluded.next_at, last_at = excluded.last_at, stalled_at = NULL,
                since = excluded.since, delay = excluded.delay, kind = excluded.kind,
                timing = excluded.timing
        )
        SELECT * FROM valid
        WHERE timing IS NULL OR missed IS NOT NULL
           OR (SELECT true FROM pgtick._flight WHERE job_id = valid.job_id LIMIT 1)
    LOOP
        job := j FROM pgtick._job j WHERE id = item.job_id;
        IF item.timing IS NULL THEN
            DELETE FROM pgtick._plan WHERE job_id = item.job_id;
            DELETE FROM pgtick._met WHERE job_id = item.job_id;
            DELETE FROM pgtick._summary WHERE job_id = item.job_id;
            DELETE FROM pgtick._incident WHERE job_id = item.job_id;
        ELSIF item.missed IS NOT NULL AND job.id IS NOT NULL THEN
            PERFORM pgtick._pass_over(job, item.missed ->> 'status',
                'the job was changed before a node got to it',
                (item.missed ->> 'first')::timestamptz, (item.missed ->> 'last')::timestamptz,
                (item.missed ->> 'count')::bigint, item.previous);
        END IF;

        why := CASE WHEN job.id IS NULL THEN 'the job was removed'
                    WHEN NOT job.active THEN 'the job was paused' END;
        PERFORM pgtick._end_waiting(ARRAY(
            SELECT id FROM pgtick._flight
            WHERE job_id = item.job_id AND (job.id IS NULL OR origin NOT IN ('manual', 'backfill'))
        ), why, true) WHERE why IS NOT NULL;
        UPDATE pgtick._flight SET lane = job.lane
        WHERE job_id = job.id AND state = 'ready' AND orphan IS NULL AND lane <> job.lane COLLATE "C";
        PERFORM pgtick._nudge(item.job_id, 'changed'), pgtick._admit(job.id);
    END LOOP;
END $$;

-- Tells the nodes that have a batch loop of this job to look at it again. A wake-up does
-- that too, so nothing replaces one.
CREATE OR REPLACE FUNCTION pgtick._nudge(job bigint, why text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pgtick._flight SET nudge = why
    WHERE job_id = job AND state = 'taken' AND nudge IS DISTINCT FROM 'wake';
    IF FOUND THEN
        NOTIFY pgtick;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgtick._apply_requests() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    request record;
    job pgtick._job;
BEGIN
    FOR request IN
        WITH taken AS (
            DELETE FROM pgtick._request
            WHERE id = ANY (ARRAY(
                SELECT id FROM pgtick._request ORDER BY id LIMIT 10000
            )) AND (kind <> 'start' OR NOT EXISTS (
                SELECT FROM pgtick._flight WHERE id = run_id AND ready_at > clock_timestamp()))
            RETURNING *
        ) SELECT kind, job_id, message, array_agg(run_id) AS runs FROM taken
          GROUP BY kind, job_id, message ORDER BY min(id)
    LOOP
        job := j FROM pgtick._job j WHERE id = request.job_id;
        CASE request.kind
        WHEN 'start' THEN
            PERFORM pgtick._admit(job.id);
            PERFORM pgtick._end_waiting(request.runs, 'the job was removed', true) WHERE job.id IS NULL;
        WHEN 'cancel' THEN
            PERFORM pgtick._cancel(request.runs, request.message);
        WHEN 'trigger' THEN
            PERFORM pgtick._request_run(job, clock_timestamp(), 'trigger') WHERE job.active;
        WHEN 'wake' THEN
            PERFORM pgtick._nudge(job.id, 'wake');
            UPDATE pgtick._flight SET ready_at = clock_timestamp()
            WHERE job_id = job.id AND state = 'ready' AND ready_at > clock_timestamp();
            UPDATE pgtick._plan SET ended_at = NULL WHERE job_id = job.id AND kind = 'after';
            INSERT INTO pgtick._replan (job_id) SELECT job.id WHERE FOUND;
        WHEN 'confirm' THEN
            -- The request names its database, so that it cannot confirm a later copy.
            PERFORM pgtick._thaw() WHERE request.message = pgtick._whereabouts();
        END CASE;
    END LOOP;
END $$;

-- Pauses and removes the jobs that runs have doomed, as soon as nobody has them locked.
CREATE OR REPLACE FUNCTION pgtick._apply_aftermath() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    item record;
BEGIN
    DELETE FROM pgtick._aftermath a WHERE NOT EXISTS (SELECT FROM pgtick._job WHERE id = a.job_id);
    FOR item IN
        SELECT j.id, j AS job, a.action FROM pgtick._aftermath a JOIN pgtick._job j ON j.id = a.job_id
        FOR UPDATE OF j SKIP LOCKED
    LOOP
        BEGIN
            IF item.action = 'remove'
                AND NOT EXISTS (SELECT FROM pgtick._dependency WHERE parent_id = item.id)
            THEN
                DELETE FROM pgtick._job WHERE id = item.id;
            ELSE
                UPDATE pgtick._job SET active = false WHERE id = item.id;
            END IF;
            IF item.action = 'pause' THEN
                PERFORM pgtick._raise_alert(item.job, 'paused', NULL, format(
                    'paused after %s failure(s) in a row', (item.job).pause_after_failures));
            END IF;
            DELETE FROM pgtick._aftermath WHERE job_id = item.id;
        EXCEPTION WHEN lock_not_available THEN
            NULL;  -- one of its steps is locked
        END;
    END LOOP;
END $$;
