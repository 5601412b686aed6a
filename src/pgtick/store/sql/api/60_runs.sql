-- Runs, their attempts and steps, and the state of jobs and nodes.

CREATE OR REPLACE VIEW pgtick.node WITH (security_barrier) AS
SELECT name, host, process_id, version, started_at, heartbeat_at,
       heartbeat_at > clock_timestamp() - interval '10 seconds' AS alive,
       draining, running, max_running, round(running::numeric / max_running, 2) AS load, allow
FROM pgtick._node WHERE pgtick._caller() IS NOT NULL;

-- One row, for a monitor that must notice when every node is down.
CREATE OR REPLACE VIEW pgtick.health WITH (security_barrier) AS
SELECT (SELECT count(*) FROM pgtick.node WHERE alive) AS live_nodes,
       greatest(last_heartbeat_at, (SELECT max(heartbeat_at) FROM pgtick._node))
           AS last_heartbeat_at,
       (SELECT paused FROM pgtick._installation) AS paused,
       (copy_seen_at IS NOT NULL
        OR format('%s/%s', system_identifier, database_oid) <> pgtick._whereabouts())
           AS unconfirmed_copy
FROM pgtick._site WHERE pgtick._caller() IS NOT NULL;

-- Why no live node would take a run from this lane, if that is so.
CREATE OR REPLACE FUNCTION pgtick._obstacle(lane jsonb) RETURNS text
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    needs text[] := ARRAY(SELECT jsonb_array_elements_text(nullif(lane -> 4, 'null')));
BEGIN
    RETURN CASE
        WHEN (SELECT paused FROM pgtick._installation) THEN 'all jobs are paused'
        WHEN (SELECT pgtick._leaves_copy(site, lane) FROM pgtick._site site)
        THEN 'this database is a restored copy: run "pgtick confirm-copy" if it is now the real one'
        WHEN count(*) = 0 THEN 'no node is running'
        WHEN NOT bool_or(name = lane ->> 3) THEN format('no node "%s" is running', lane ->> 3)
        WHEN NOT bool_or(allow @> needs AND name = coalesce(lane ->> 3, name))
        THEN format('no node was started with --allow %s', array_to_string(needs, ','))
    END
    FROM pgtick._node WHERE heartbeat_at > clock_timestamp() - interval '10 seconds';
END $$;

{%- set run_columns %}id, job_id, job_name, scheduled_at, started_at, finished_at, status, attempt,
       node, message, sqlstate, output, notices, origin, owner, owner_name, database, command, pid,
       calls, rows, due_count, last_scheduled_at, backfill_id{% endset %}

CREATE OR REPLACE VIEW pgtick._any_run AS
SELECT {{ run_columns }}
FROM pgtick._history
UNION ALL
SELECT id, job_id, job_name, scheduled_at, started_at, NULL,
       CASE WHEN started_at IS NOT NULL AND (state = 'taken' OR progress ? 'calls')
            THEN 'running' ELSE 'queued' END,
       attempt, (SELECT name FROM pgtick._node WHERE id = f.node_id),
       CASE WHEN state = 'frozen' THEN 'waits for "pgtick confirm-copy"'
            WHEN state = 'ready' THEN coalesce(message, pgtick._obstacle(lane::jsonb))
            WHEN state = 'held' THEN pgtick._obstacle(
                (SELECT lane::jsonb FROM pgtick._job WHERE id = f.job_id)) END,
       NULL, NULL, NULL, origin, owner, pg_get_userbyid(owner)::text COLLATE "default", database,
       (SELECT command FROM pgtick._job WHERE id = f.job_id AND owner = f.owner), pid,
       (progress ->> 'calls')::bigint, (progress ->> 'rows')::bigint, NULL, NULL, backfill_id
FROM pgtick._flight f;

-- A query's own ORDER BY and LIMIT reach no index through a barrier, but they can use the view's.
CREATE OR REPLACE VIEW pgtick.run WITH (security_barrier) AS
SELECT * FROM pgtick._any_run WHERE (SELECT pgtick._is_admin()) OR owner = (SELECT pgtick._caller())
ORDER BY started_at DESC;

-- The view's own filter chooses the rows. Runs that have not ended stay. A rule, unlike a
-- trigger, deletes them all in one statement.
CREATE OR REPLACE RULE delete_run AS ON DELETE TO pgtick.run DO INSTEAD
DELETE FROM pgtick._history h WHERE h.id = OLD.id
RETURNING {{ run_columns.split(',') | map('trim') | map('prefixed', 'h.') | join(', ') }};

CREATE OR REPLACE FUNCTION pgtick._delete_run_details() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp {{ by_index }} AS $$
DECLARE
    ids bigint[] := ARRAY(SELECT id FROM deleted);
BEGIN
    DELETE FROM pgtick._attempt WHERE run_id = ANY (ids);
    DELETE FROM pgtick._step_run WHERE run_id = ANY (ids);
    RETURN NULL;
END $$;
CREATE OR REPLACE TRIGGER delete_details AFTER DELETE ON pgtick._history
REFERENCING OLD TABLE AS deleted FOR EACH STATEMENT EXECUTE FUNCTION pgtick._delete_run_details();

CREATE OR REPLACE VIEW pgtick.attempt WITH (security_barrier) AS
SELECT run_id, attempt, job_id, status, started_at, finished_at, node, pid, message, sqlstate
FROM pgtick._attempt WHERE (SELECT pgtick._is_admin()) OR owner = (SELECT pgtick._caller());

CREATE OR REPLACE VIEW pgtick.step_run WITH (security_barrier) AS
SELECT id, run_id, attempt, job_id, step_id, name, kind, command, parameters, ignore_error, status,
       started_at, finished_at, node, message, sqlstate, output, exit_status
FROM pgtick._step_run WHERE (SELECT pgtick._is_admin()) OR owner = (SELECT pgtick._caller());

CREATE OR REPLACE VIEW pgtick.backfill_status WITH (security_barrier) AS
SELECT id, job_id, from_time, to_time, rerun, requested_at, total, succeeded, failed,
       total - succeeded - failed AS remaining, error
FROM pgtick._backfill WHERE (SELECT pgtick._is_admin()) OR owner = (SELECT pgtick._caller());

-- Durations of the successes among a job's last 100 runs; rank 1 is the latest.
-- BETWEEN and the order leave the planner only the index on (job_id, id). Given "=", where a few
-- jobs have most runs it reads all history backwards by id, in search of a job that has none.
CREATE OR REPLACE VIEW pgtick._duration AS
SELECT j.id AS job_id, recent.duration, recent.rank
FROM pgtick._job j, LATERAL (
    SELECT finished_at - started_at AS duration, row_number() OVER (ORDER BY id DESC) AS rank
    FROM (SELECT * FROM pgtick._history WHERE job_id BETWEEN j.id AND j.id
          ORDER BY job_id DESC, id DESC LIMIT 100) AS h
    WHERE status = 'succeeded'
) AS recent;

-- Each figure is a subquery of its own, so that a query pays only for the columns that it reads.
-- The barrier is in _my_job, below them: a join then pays only for the rows that it keeps.
CREATE OR REPLACE VIEW pgtick.job_status AS
SELECT j.id, j.name, j.owner, j.database, j.schedule, j.timezone, j.active,
       (SELECT fire_at FROM pgtick._plan WHERE job_id = j.id AND since = j.since)
           AS next_run_at,
       last.status AS last_status, last.id AS last_run_id, last.started_at AS last_started_at,
       last.finished_at - last.started_at AS last_duration, last.message AS last_message,
       greatest(
           (SELECT succeeded_at FROM pgtick._summary WHERE job_id = j.id),
           (SELECT finished_at FROM pgtick._history
            WHERE job_id BETWEEN j.id AND j.id AND status = 'succeeded'
            ORDER BY job_id DESC, id DESC LIMIT 1)
       ) AS last_success_at,
       coalesce((SELECT count FROM pgtick._incident WHERE job_id = j.id AND kind = 'failure'), 0)
           AS failures_in_a_row,
       (SELECT count(*) FROM pgtick._flight WHERE job_id = j.id AND state = 'taken') AS running,
       (SELECT count(*) FROM pgtick._flight WHERE job_id = j.id AND state > 'taken') AS queued,
       (SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY duration)
        FROM pgtick._duration WHERE job_id = j.id) AS usual_duration,
       (SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY duration)
        FROM pgtick._duration WHERE job_id = j.id AND rank <= 5) AS recent_duration,
       (SELECT count(*) >= 10
           AND percentile_disc(0.5) WITHIN GROUP (ORDER BY duration) FILTER (WHERE rank <= 5)
             > percentile_disc(0.5) WITHIN GROUP (ORDER BY duration) FILTER (WHERE rank > 5) * 1.5
               + interval '50 milliseconds'
        FROM pgtick._duration WHERE job_id = j.id) AS getting_slower,
       pgtick._obstacle(j.lane::jsonb) AS obstacle
FROM pgtick._my_job j
LEFT JOIN LATERAL (
    -- What an earlier owner's run said is that owner's to see.
    (SELECT id, status, started_at, finished_at,
            CASE WHEN owner = j.owner OR pgtick._is_admin() THEN message END AS message
     FROM pgtick._history
     WHERE job_id BETWEEN j.id AND j.id AND due_count IS NULL
     ORDER BY job_id DESC, id DESC LIMIT 1)
    UNION ALL
    SELECT NULL, status, started_at, finished_at,
           CASE WHEN owner = j.owner OR pgtick._is_admin() THEN message END
    FROM pgtick._summary WHERE job_id = j.id
    ORDER BY finished_at DESC, id LIMIT 1
) AS last ON true;

-- Ids of the newest runs that match, for paging: an ORDER BY with LIMIT does not reach an index
-- through a security barrier. The viewer is any role that the session could become anyway.
CREATE OR REPLACE FUNCTION pgtick._newest_runs(
    viewer regrole, job bigint, wanted text, before bigint, most integer
) RETURNS bigint[]
LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    sees_all boolean := has_table_privilege(viewer, 'pgtick._job'::regclass, 'TRIGGER');
BEGIN
    RETURN ARRAY(
        SELECT id FROM pgtick._any_run
        WHERE pg_has_role(session_user, viewer, 'MEMBER') AND (sees_all OR owner = viewer)
          AND (job IS NULL OR job_id = job) AND (wanted IS NULL OR status = wanted)
          AND (before IS NULL OR id < before)
          AND (wanted IS NULL OR wanted NOT IN ('queued', 'running') OR finished_at IS NULL)
        ORDER BY id DESC LIMIT most);
END $$;

GRANT SELECT ON pgtick.node, pgtick.health, pgtick.attempt, pgtick.step_run,
    pgtick.backfill_status, pgtick.job_status TO PUBLIC;
GRANT SELECT, DELETE ON pgtick.run TO PUBLIC;
