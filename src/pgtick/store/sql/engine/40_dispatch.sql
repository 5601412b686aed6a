-- A node's two hot calls: dispatch and fence.

-- Gives a node up to `want` ready runs. Lanes of owners who have had least of the node come
-- first, so that one owner's backlog cannot starve another. `shares` can also put a login first.
CREATE OR REPLACE FUNCTION pgtick._take(
    node pgtick._node, want integer, new_ticket bigint, shares jsonb, avoid jsonb,
    OUT taken bigint[], OUT ready_next timestamptz
) LANGUAGE plpgsql AS $$
DECLARE
    now timestamptz := clock_timestamp();
    site pgtick._site := s FROM pgtick._site s;
    open record;
    most integer;
BEGIN
    taken := '{}';
    FOR open IN
        WITH RECURSIVE head AS (  -- one index probe for each lane
            (SELECT lane, ready_at FROM pgtick._flight WHERE state = 'ready'
             ORDER BY lane, ready_at LIMIT 1)
            UNION ALL
            SELECT next.* FROM head, LATERAL (
                SELECT lane, ready_at FROM pgtick._flight WHERE state = 'ready' AND lane > head.lane
                ORDER BY lane, ready_at LIMIT 1) AS next
        )
        SELECT lane, ready_at, needs ->> 2 AS group_name,
               count(*) FILTER (WHERE ready_at <= now) OVER () AS lanes,
               -- A group's lanes are one queue, in which the longest due goes first.
               array_agg(lane) OVER queue AS queue, min(ready_at) OVER queue AS queue_from
        FROM head, LATERAL (SELECT lane::jsonb OFFSET 0) AS parsed (needs),
            format('%s/%s', needs ->> 0, needs ->> 1) AS login
        WHERE coalesce(needs ->> 3, node.name) = node.name
          AND (needs -> 4 = 'null' OR to_jsonb(node.allow) @> (needs -> 4))
          AND NOT avoid ? login
          AND NOT pgtick._leaves_copy(site, needs)
        WINDOW queue AS (PARTITION BY needs ->> 2, CASE WHEN needs -> 2 = 'null' THEN lane END)
        ORDER BY ready_at > now,
                 CASE WHEN needs -> 2 = 'null' AND ready_at <= now
                      THEN coalesce(shares -> login, shares -> (needs ->> 0), '0')::int ELSE 0 END,
                 ready_at, lane
    LOOP
        IF open.ready_at > now THEN
            ready_next := least(ready_next, open.ready_at);
            EXIT;
        END IF;
        -- Several runs at a time from one lane can share sessions.
        most := least(want - cardinality(taken), greatest(want / open.lanes, 16));
        IF most = 0 THEN
            ready_next := now;
            EXIT;
        END IF;
        IF open.group_name IS NOT NULL THEN
            most := least(most, (
                SELECT max_running - (SELECT count(*) FROM pgtick._flight WHERE holds = g.name)
                FROM pgtick._group g WHERE name = open.group_name));
            CONTINUE WHEN most <= 0;
        END IF;
        -- The lower bound skips dead rows, which an old snapshot keeps by the thousand.
        WITH given AS (
            UPDATE pgtick._flight
            SET state = 'taken', node_id = node.id, ticket = new_ticket, message = NULL,
                holds = coalesce(open.group_name, holds),
                owner = coalesce(nullif((lane::json ->> 0)::oid, 0), owner),
                database = coalesce(nullif(lane::json ->> 1, ''), database)
            WHERE ctid = ANY (ARRAY(
                SELECT oldest.ctid FROM unnest(open.queue) AS member, LATERAL (
                    SELECT ctid, ready_at FROM pgtick._flight
                    WHERE state = 'ready' AND lane = member
                      AND ready_at BETWEEN open.queue_from AND now
                    ORDER BY ready_at LIMIT most
                ) AS oldest ORDER BY oldest.ready_at LIMIT most))
            RETURNING id
        ) SELECT taken || array_agg(id) INTO taken FROM given;
        ready_next := least(ready_next, (
            SELECT ready_at FROM pgtick._flight
            WHERE state = 'ready' AND lane = open.lane AND ready_at >= open.ready_at
            ORDER BY ready_at LIMIT 1));
    END LOOP;
END $$;

-- One turn of a node: record what ended, apply changes, fire what is due, take runs.
-- It commits before it answers, so a node that freezes or is cut off never holds the lock.
CREATE OR REPLACE PROCEDURE pgtick._dispatch(
    me bigint, want integer, new_ticket bigint, endings json, returns json, plans json, due json,
    shares jsonb, avoid jsonb, INOUT answer json DEFAULT NULL
) LANGUAGE plpgsql AS $$
DECLARE
    node pgtick._node;
    paused boolean;
    version integer;
    taken bigint[];
    ready_next timestamptz;
    nudged json;
BEGIN
    LOCK pgtick._turn IN EXCLUSIVE MODE;
    SELECT * INTO node FROM pgtick._node WHERE id = me AND backend = pg_backend_pid();
    IF NOT FOUND THEN
        RETURN;  -- it was judged dead
    END IF;
    SELECT i.paused, i.version INTO paused, version FROM pgtick._installation i;
    IF endings IS NOT NULL THEN
        PERFORM pgtick._end(endings, node.name);
    END IF;
    IF returns IS NOT NULL THEN
        PERFORM pgtick._hand_back(returns, node.name);
    END IF;
    IF version = {{ version }} THEN
        IF plans IS NOT NULL THEN
            PERFORM pgtick._apply_plans(plans);
        END IF;
        IF due IS NOT NULL THEN
            PERFORM pgtick._fire(due);
        END IF;
        IF (SELECT true FROM pgtick._request ORDER BY id LIMIT 1) THEN
            PERFORM pgtick._apply_requests();
        END IF;
        IF want > 0 AND NOT paused THEN
            SELECT * INTO taken, ready_next FROM pgtick._take(node, want, new_ticket, shares, avoid);
        END IF;
    END IF;
    SELECT json_agg(json_build_array(id, cancel_reason, nudge)) INTO nudged FROM pgtick._flight
    WHERE node_id = me AND (cancel_reason IS NOT NULL OR nudge IS NOT NULL);
    IF nudged IS NOT NULL THEN
        UPDATE pgtick._flight SET nudge = NULL WHERE node_id = me AND nudge IS NOT NULL;
    END IF;
    COMMIT;

    answer := json_build_object(
        'runs', (
            SELECT json_agg(json_build_array(
                f.id, f.job_id, f.scheduled_at, f.attempt, f.origin, f.owner::oid::bigint, f.database,
                j.name, j.command,
                -- The rest is left out for the usual run: a first attempt, with default options.
                CASE WHEN (
                    j.active AND j.needs IS NULL AND (j.owner, j.database) = (f.owner, f.database)
                    AND f.attempt = 1 AND num_nonnulls(f.progress, f.orphan, f.started_at) = 0
                    AND (j.schedule LIKE '%@%' IS NOT TRUE)
                    AND ({{ run_defaults | map('prefixed', 'j.') | join(', ') }})
                        IS NOT DISTINCT FROM ({{ run_defaults.values() | map('literal') | join(', ') }})
                ) IS NOT TRUE THEN pgtick._run_details(f, j) END
            ) ORDER BY f.ready_at, f.id)
            FROM pgtick._flight f LEFT JOIN pgtick._job j ON pgtick._probe(j.id, f.job_id)
            WHERE f.id = ANY (taken)),
        'logins', (
            SELECT json_agg(pgtick._login(owner, database)) FROM (
                SELECT DISTINCT owner, database FROM pgtick._flight WHERE id = ANY (taken)) AS needed),
        'backlog', want = 0 AND (SELECT true FROM pgtick._flight
                                 WHERE state = 'ready' AND ready_at < now() LIMIT 1)
                   OR ready_next < clock_timestamp(),
        'chores', (SELECT true FROM pgtick._backfill WHERE total IS NULL ORDER BY id LIMIT 1)
                  OR (SELECT true FROM pgtick._aftermath ORDER BY job_id LIMIT 1),
        'nudged', nudged, 'paused', paused, 'version', version,
        'ready_next', date_part('epoch', ready_next),
        'due_next', (SELECT date_part('epoch', fire_at) FROM pgtick._plan
                     WHERE fire_at IS NOT NULL ORDER BY fire_at LIMIT 1),
        'to_plan', (SELECT true FROM pgtick._replan ORDER BY id LIMIT 1),
        'now', date_part('epoch', clock_timestamp()));
END $$;

CREATE OR REPLACE FUNCTION pgtick._run_details(run pgtick._flight, job pgtick._job) RETURNS json
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN json_build_object(
        'progress', run.progress, 'carry', run.carry,
        'xid', run.xid::text, 'pending', run.pending, 'orphan', run.orphan,
        'started', date_part('epoch', run.started_at), 'pid', run.pid,
        'special', job.remove_after_success OR job.history <> 'all' OR job.schedule LIKE '%@%',
        'moved', (job.owner, job.database) <> (run.owner, run.database),
        'policy', CASE WHEN job.id IS NOT NULL THEN json_build_object(
        {%- for o in job_options if o.name in run_defaults %}
            '{{ o.name }}', {{ "date_part('epoch', job.%s)" % o.name if o.type == 'interval' else 'job.' + o.name }},
        {%- endfor %}
            'active', job.active, 'needs', job.needs,
            'timing', CASE WHEN job.repeat <> 'off' THEN pgtick._timing(job) END) END,
        'steps', CASE WHEN job.needs IS NOT NULL THEN (
            SELECT json_agg(json_build_object(
            {%- for o in step_options if o.name not in ('position', 'active', 'parameters') %}
                '{{ o.name }}', {{ "date_part('epoch', s.%s)" % o.name if o.type == 'interval' else 's.' + o.name }},
            {%- endfor %}
                'id', s.id, 'parameters', CASE
                    WHEN s.parameters IS NOT NULL OR (
                        SELECT true FROM pgtick._parameter
                        WHERE step_id = s.id AND value IS NOT NULL LIMIT 1)
                    THEN pgtick._step_parameters(s.id) END
            ) ORDER BY s.position, s.id)
            FROM pgtick._step s WHERE s.job_id = job.id AND s.active) END);
END $$;

-- The parameters of each execution, as JSON text so that no number is rounded on the way. A
-- job's own session calls it too, to see what its earlier steps have written.
CREATE OR REPLACE FUNCTION pgtick._step_parameters(step bigint) RETURNS json
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN coalesce(json_agg(value::text ORDER BY position) FILTER (WHERE value <> 'null'), '[]')
    FROM (
        SELECT 0 AS position, parameters AS value FROM pgtick._my_step WHERE id = step
        UNION ALL SELECT position, value FROM pgtick._my_parameter WHERE step_id = step
    ) AS executions HAVING count(*) > 0;  -- NULL if the caller cannot see the step
END $$;
