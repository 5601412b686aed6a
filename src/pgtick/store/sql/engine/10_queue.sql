-- How runs enter the queue and move up in it. Like all of engine/, these functions run with the
-- caller's rights, on tables that only the schema's owner may touch.

-- The run waits as held or backlog until _admit lets it in. It takes no lock but on its new rows,
-- so people's transactions may call it too.
CREATE OR REPLACE FUNCTION pgtick._add_run(
    job pgtick._job, due timestamptz, origin text, delay interval DEFAULT '0',
    backfill bigint DEFAULT NULL
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    first_id bigint;
BEGIN
    WITH added AS (
        INSERT INTO pgtick._flight
            (job_id, job_name, owner, database, scheduled_at, ready_at, origin, backfill_id, state)
        SELECT job.id, job.name, job.owner, job.database,
               CASE WHEN origin = 'manual' THEN due + delay ELSE due END,
               CASE WHEN backfill IS NULL THEN due + delay ELSE clock_timestamp() END, origin, backfill,
               CASE WHEN backfill IS NULL THEN 'held' ELSE 'backlog' END::pgtick._flight_state
        FROM generate_series(1, job.loops)
        RETURNING id
    ) SELECT min(id) INTO first_id FROM added;
    RETURN first_id;
END $$;

-- Makes each job's waiting runs ready, oldest first, as far as its overlap policy has room.
CREATE OR REPLACE FUNCTION pgtick._admit(VARIADIC jobs bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pgtick._flight f
    SET state = 'ready', lane = j.lane,
        ready_at = CASE WHEN f.state = 'backlog' THEN clock_timestamp() ELSE f.ready_at END
    FROM pgtick._job j, LATERAL (
        SELECT id FROM pgtick._flight
        WHERE job_id = j.id AND state BETWEEN 'held' AND 'backlog'
          -- A run asked for with a delay must not keep the job's only place until then.
          AND (origin <> 'manual' OR ready_at <= clock_timestamp())
        ORDER BY state, scheduled_at
        LIMIT greatest(0, j.loops * CASE j.overlap WHEN 'allow' THEN greatest(j.max_parallel, 1) ELSE 1 END
                          - (SELECT count(*) FROM pgtick._flight WHERE job_id = j.id AND state <= 'ready'))
    ) AS admitted
    WHERE j.id = ANY (jobs) AND pgtick._probe(f.id, admitted.id);
END $$;

-- Accounts for due times that get no run. `previous` is the due time before them: if the job's
-- latest row ends there and says the same, it grows instead.
CREATE OR REPLACE FUNCTION pgtick._pass_over(
    job pgtick._job, verdict text, why text, earliest timestamptz, latest timestamptz,
    times bigint, previous timestamptz
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    run bigint;
BEGIN
    UPDATE pgtick._history
    SET due_count = due_count + times, last_scheduled_at = latest, finished_at = clock_timestamp()
    WHERE id = (
        SELECT id FROM pgtick._history
        WHERE id = (SELECT id FROM pgtick._history WHERE pgtick._probe(job_id, job.id)
                    ORDER BY job_id DESC, id DESC LIMIT 1)
          AND (status, message, last_scheduled_at) = (verdict, why, previous)
        FOR UPDATE SKIP LOCKED)
    RETURNING id INTO run;
    IF NOT FOUND AND job.history <> 'none' THEN
        INSERT INTO pgtick._history (
            id, job_id, job_name, owner, owner_name, database, origin, attempt, status, message,
            scheduled_at, last_scheduled_at, due_count, finished_at)
        VALUES (nextval('pgtick._run_id_seq'), job.id, job.name, job.owner, job.owner_name,
                job.database, 'schedule', 0, verdict, why, earliest, latest, times, clock_timestamp())
        RETURNING id INTO run;
    END IF;
    IF verdict = 'missed' AND job.active THEN
        PERFORM pgtick._open_incident(job, 'missed', run, format(
            '%s due time(s) from %s on did not run: %s', times, earliest, why));
    END IF;
END $$;

-- Ends runs that no node has, and has nodes end the others.
CREATE OR REPLACE FUNCTION pgtick._cancel(ids bigint[], why text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE pgtick._flight SET cancel_reason = why, ready_at = least(ready_at, clock_timestamp())
    WHERE id = ANY (ids) AND (state = 'taken' OR orphan IS NOT NULL) AND cancel_reason IS NULL;
    IF FOUND THEN
        NOTIFY pgtick;
    END IF;
    PERFORM pgtick._end_waiting(ids, why, false);
END $$;

-- One due time of a job that may be busy: the overlap policy decides what becomes of it.
CREATE OR REPLACE FUNCTION pgtick._offer(
    job pgtick._job, due timestamptz, delay interval, previous timestamptz
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    runs bigint;
    waiting bigint;
    catching_up boolean;
    refusal text;
BEGIN
    SELECT ceil(count(*) / job.loops::float8),
           ceil(count(*) FILTER (WHERE state <> 'taken' AND started_at IS NULL AND attempt = 1)
                / job.loops::float8),
           bool_or(origin = 'catch_up' AND state = 'held')
    INTO runs, waiting, catching_up
    FROM pgtick._flight
    WHERE job_id = job.id AND state <= 'held' AND origin <> 'backfill'
      AND (origin <> 'manual' OR scheduled_at <= clock_timestamp());

    refusal := CASE
        WHEN (SELECT paused FROM pgtick._installation) THEN 'all jobs were paused'
        WHEN catching_up THEN CASE WHEN waiting >= 2 * {{ max_catch_up }} THEN 'too many runs were waiting' END
        WHEN job.overlap = 'allow' AND (runs >= job.max_parallel OR waiting >= 2)
        THEN 'the job had as many runs as max_parallel allows'
        WHEN runs >= CASE job.overlap WHEN 'skip' THEN 1 WHEN 'queue' THEN 2 END
        THEN 'an earlier run had not finished'
    END;
    IF refusal IS NOT NULL THEN
        PERFORM pgtick._pass_over(job, 'skipped', refusal, due, due, 1, previous);
        RETURN;
    END IF;
    IF job.overlap = 'replace' THEN
        PERFORM pgtick._cancel(ARRAY(
            SELECT id FROM pgtick._flight
            WHERE job_id = job.id AND state <= 'held' AND origin IN ('schedule', 'dependency')
        ), 'replaced by a newer run');
    END IF;
    PERFORM pgtick._add_run(job, due, 'schedule', delay);
END $$;

-- Turns due times into runs. A node has worked out each group of jobs from a plain read; a job
-- is left alone if another node got there first.
CREATE OR REPLACE FUNCTION pgtick._fire(groups json) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    paused boolean := paused FROM pgtick._installation;
    site pgtick._site := s FROM pgtick._site s;
    -- After the clock was set back, a time that comes round again is told apart from the first.
    echo interval := site.clock_setbacks * interval '1 microsecond';
    item record;
    job pgtick._job;
    due timestamptz;
    previous timestamptz;
    run bigint;
BEGIN
    FOR item IN
        WITH planned AS MATERIALIZED (
            SELECT g.*, g.missed IS NULL AND cardinality(g.runs) = 1 AND g.origin = 'schedule'
                        AND NOT paused AS on_time
            FROM json_to_recordset(groups) AS g (
                jobs bigint[], timing text, due timestamptz, next timestamptz, last timestamptz,
                runs timestamptz[], origin text, missed json)
            WHERE coalesce(g.last, g.due) <= clock_timestamp()
        ), moved AS (
            UPDATE pgtick._plan p
            SET next_at = CASE WHEN j.since = p.since THEN g.next END,
                previous_at = p.last_at,
                stalled_at = CASE WHEN j.since = p.since THEN NULL ELSE g.due END,
                last_at = CASE WHEN j.since = p.since THEN greatest(p.last_at, g.last) ELSE p.last_at END
            FROM planned g CROSS JOIN unnest(g.jobs) AS listed (id)
            LEFT JOIN pgtick._job j ON pgtick._probe(j.id, listed.id)
            WHERE pgtick._probe(p.job_id, listed.id)
              AND p.next_at IS NOT DISTINCT FROM g.due AND p.timing = g.timing
            RETURNING p.job_id, p.delay, p.kind, p.previous_at AS previous, j.since = p.since AS current,
                g.runs, g.origin, g.missed, j.name, j.owner, j.database, j.lane,
                CASE WHEN g.on_time AND j.loops = 1 AND j.max_parallel > 0
                          AND (p.previous_at IS NULL OR p.previous_at < g.due)
                THEN CASE ARRAY(SELECT state <= 'ready' AND origin = 'schedule'
                                FROM pgtick._flight WHERE job_id = p.job_id LIMIT 2)
                     WHEN '{}' THEN 'ready'
                     WHEN '{true}' THEN CASE j.overlap WHEN 'queue' THEN 'held' END END
                END::pgtick._flight_state AS state
        ), added AS (  -- in bulk: the job is idle, or has one run to wait for
            INSERT INTO pgtick._flight
                (job_id, job_name, owner, database, scheduled_at, ready_at, origin, lane, state)
            SELECT job_id, name, owner, database, runs[1], runs[1] + delay, origin, lane, state
            FROM moved WHERE current AND state IS NOT NULL
        )
        SELECT * FROM moved WHERE current AND state IS NULL
    LOOP
        job := j FROM pgtick._job j WHERE id = item.job_id;
        CONTINUE WHEN job.id IS NULL;
        previous := item.previous;
        IF item.missed IS NOT NULL THEN
            PERFORM pgtick._pass_over(job, 'missed', 'no node was running in time',
                (item.missed ->> 'first')::timestamptz, (item.missed ->> 'last')::timestamptz,
                (item.missed ->> 'count')::bigint, previous);
        END IF;
        FOREACH due IN ARRAY item.runs LOOP
            IF due <= item.previous AND item.kind IN ('cron', 'interval') THEN
                due := due + echo;
            END IF;
            IF due < site.copy_seen_at THEN  -- the original may have run it
                run := pgtick._add_run(job, due, 'catch_up');
                UPDATE pgtick._flight SET state = 'frozen' WHERE job_id = job.id AND id >= run;
            ELSIF (item.origin = 'catch_up' OR item.kind NOT IN ('cron', 'interval'))
                AND (job.overlap, job.max_parallel) <> ('allow', 0)
            THEN
                PERFORM pgtick._add_run(job, due, item.origin, item.delay);  -- never dropped
            ELSE
                PERFORM pgtick._offer(job, due, item.delay, previous);
            END IF;
            previous := due;
        END LOOP;
        PERFORM pgtick._admit(job.id);
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION pgtick._expand_backfill(backfill bigint, times timestamptz[], refusal text)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    request pgtick._backfill := b FROM pgtick._backfill b 
        WHERE id = backfill AND total IS NULL FOR UPDATE SKIP LOCKED;
    job pgtick._job := j FROM pgtick._job j WHERE id = request.job_id;
    added bigint;
BEGIN
    SELECT count(pgtick._add_run(job, due, 'backfill', backfill => backfill)) INTO added
    FROM (
        SELECT unnest(times) WHERE job.id IS NOT NULL
        EXCEPT SELECT scheduled_at FROM pgtick._flight WHERE job_id = job.id
        EXCEPT SELECT scheduled_at FROM pgtick._history
               WHERE job_id = job.id AND status = 'succeeded' AND NOT request.rerun
        ORDER BY 1
    ) AS wanted (due);
    UPDATE pgtick._backfill SET total = added * coalesce(job.loops, 0), error = refusal
    WHERE id = request.id;
    INSERT INTO pgtick._request (kind, job_id) VALUES ('start', job.id);  -- admitted in a turn
    NOTIFY pgtick;
END $$;
