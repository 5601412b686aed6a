-- Trouble that no run's ending reveals.

-- An open incident is left untouched, so that a node that is closing it never waits for us.
CREATE OR REPLACE FUNCTION pgtick._notice(job pgtick._job, trouble text, run bigint, message text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO pgtick._incident (job_id, kind) VALUES (job.id, trouble) ON CONFLICT DO NOTHING;
    IF FOUND THEN
        PERFORM pgtick._raise_alert(job, trouble, run, message);
    END IF;
END $$;

-- Looks at jobs whose alert_after may have run out. True if there are more.
CREATE OR REPLACE FUNCTION pgtick._watch_deadlines(most integer) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    watch pgtick._deadline;
    job pgtick._job;
    deadline timestamptz;
    seen integer := 0;
BEGIN
    FOR watch IN SELECT * FROM pgtick._deadline WHERE due_at <= now() ORDER BY due_at LIMIT most LOOP
        seen := seen + 1;
        job := j FROM pgtick._job j WHERE id = watch.job_id;
        IF job.alert_after IS NULL THEN
            DELETE FROM pgtick._deadline WHERE job_id = watch.job_id;
            CONTINUE;
        END IF;
        watch.succeeded_at := greatest(
            watch.succeeded_at, (SELECT succeeded_at FROM pgtick._summary WHERE job_id = job.id));
        deadline := greatest(watch.succeeded_at, job.since, job.starts_at) + job.alert_after;
        IF deadline <= now() THEN
            PERFORM pgtick._notice(job, 'no_success', NULL, format(
                'no success for %s; %s', job.alert_after,
                coalesce('the last was at ' || date_trunc('second', watch.succeeded_at),
                         'none is on record')))
            WHERE job.active AND deadline <= coalesce(job.ends_at, deadline) AND NOT EXISTS (
                SELECT FROM pgtick._plan
                WHERE job_id = job.id AND kind = 'once' AND watch.succeeded_at >= job.since);
            deadline := now() + job.alert_after;  -- no later success or resumption is due sooner
        END IF;
        UPDATE pgtick._deadline SET due_at = deadline WHERE job_id = job.id;
    END LOOP;
    RETURN seen = most;
END $$;

-- Slow is three times the usual duration and twice the longest of late, so that a job which has
-- become slower for good alerts once, and not with every run.
CREATE OR REPLACE FUNCTION pgtick._watch_slow(patience interval) RETURNS void
LANGUAGE plpgsql SET jit = off AS $$
BEGIN
    PERFORM pgtick._notice(j, 'slow', f.id, format(
        'running for %s; it usually takes %s', date_trunc('second', now() - f.started_at),
        date_trunc('milliseconds', past.usual)))
    FROM pgtick._flight f JOIN pgtick._job j ON j.id = f.job_id, LATERAL (
        SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY duration) AS usual,
               max(duration) FILTER (WHERE rank <= 20) AS longest
        FROM pgtick._duration WHERE job_id = f.job_id HAVING count(*) >= 5
    ) AS past
    WHERE f.state = 'taken' AND f.started_at < now() - patience AND j.repeat = 'off'
      AND now() - f.started_at > greatest(3 * past.usual, 2 * past.longest);
END $$;

-- A pause is deliberate, and a copy has an alert of its own.
CREATE OR REPLACE FUNCTION pgtick._watch_stuck(patience interval) RETURNS void
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    site pgtick._site := s FROM pgtick._site s;
    waiting record;
BEGIN
    FOR waiting IN
        SELECT lane, pgtick._obstacle(lane::jsonb) AS obstacle FROM (
            SELECT DISTINCT lane FROM pgtick._flight
            WHERE state = 'ready' AND ready_at < now() - patience
        ) AS lanes WHERE NOT (SELECT paused FROM pgtick._installation)
    LOOP
        CONTINUE WHEN waiting.obstacle IS NULL OR pgtick._leaves_copy(site, waiting.lane::jsonb);
        PERFORM pgtick._notice(j, 'stuck', f.id, format(
            'waiting since %s: %s', date_trunc('second', f.ready_at), waiting.obstacle))
        FROM pgtick._flight f JOIN pgtick._job j ON j.id = f.job_id
        WHERE f.state = 'ready' AND f.lane = waiting.lane AND f.ready_at < now() - patience
          AND NOT EXISTS (SELECT FROM pgtick._incident WHERE job_id = f.job_id AND kind = 'stuck');
    END LOOP;
END $$;
