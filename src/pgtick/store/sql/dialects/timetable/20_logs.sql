-- pg_timetable's record of what ran and what is running.

CREATE OR REPLACE VIEW timetable.execution_log WITH (security_barrier) AS
SELECT job_id AS chain_id, step_id AS task_id, run_id AS txid, started_at AS last_run,
       finished_at AS finished, (SELECT pid::bigint FROM pgtick._history WHERE id = s.run_id) AS pid,
       CASE status WHEN 'succeeded' THEN 0 ELSE coalesce(nullif(exit_status, 0), -1) END AS returncode,
       ignore_error, upper(kind COLLATE "C")::timetable.command_kind AS kind, command,
       nullif(CASE
           WHEN status = 'rolled_back' THEN 'rolled back'
           WHEN (status, kind) = ('succeeded', 'sql') THEN CASE  -- pgtick keeps "2 rows", not the tag
               WHEN command ~* '^\s*select' THEN regexp_replace(message, '^(\d+) rows?$', 'SELECT \1')
               ELSE message END
           WHEN status = 'succeeded' THEN btrim(coalesce(output, message), E' \t\r\n')
           ELSE concat_ws(E'\n', nullif(btrim(output, E' \t\r\n'), ''), message)
       END, '') AS output,
       node AS client_name, coalesce(parameters, '') AS params
FROM pgtick._step_run s
WHERE step_id IS NOT NULL AND ((SELECT pgtick._is_admin()) OR owner = (SELECT pgtick._caller()));

CREATE OR REPLACE VIEW timetable.log WITH (security_barrier) AS
SELECT ts, coalesce(pid, 0) AS pid, level::timetable.log_type AS log_level, node AS client_name,
       message, data AS message_data
FROM (
    SELECT h.finished_at AS ts, h.pid, line.level, h.node, line.message, h.owner,
           jsonb_build_object('chain', h.job_id, 'run', h.id, 'status', h.status) AS data
    FROM pgtick._history h, LATERAL (
        SELECT 'NOTICE', notice FROM string_to_table(h.notices, E'\n') AS notice
        UNION ALL
        SELECT CASE WHEN h.status IN ('succeeded', 'skipped') THEN 'INFO' ELSE 'ERROR' END,
               concat_ws(': ', 'Chain ' || h.status, h.message)
    ) AS line (level, message)
    UNION ALL
    SELECT finished_at, NULL, CASE status WHEN 'failed' THEN 'ERROR' ELSE 'INFO' END, node,
           CASE status WHEN 'failed' THEN 'Task failed: ' || message ELSE output END, owner,
           jsonb_build_object('chain', job_id, 'run', run_id, 'task', step_id)
    FROM pgtick._step_run WHERE status = 'failed' OR (kind, command) = ('builtin', 'Log')
) AS lines
WHERE (SELECT pgtick._is_admin()) OR owner = (SELECT pgtick._caller());
-- Its lines go when their runs are pruned. A job that tidies the log must not take the runs too.
CREATE OR REPLACE RULE keep_runs AS ON DELETE TO timetable.log DO INSTEAD NOTHING;

CREATE OR REPLACE VIEW timetable.active_session WITH (security_barrier) AS
SELECT n.process_id::bigint AS client_pid, a.pid::bigint AS server_pid, n.name AS client_name,
       n.started_at
FROM pgtick._node n
JOIN pg_stat_get_activity(NULL) a ON a.application_name = format('pgtick node %s', n.id)
WHERE pgtick._caller() IS NOT NULL;

CREATE OR REPLACE VIEW timetable.active_chain WITH (security_barrier) AS
SELECT f.job_id AS chain_id, n.name AS client_name, coalesce(f.started_at, f.ready_at) AS started_at
FROM pgtick._flight f JOIN pgtick._node n ON n.id = f.node_id
WHERE (SELECT pgtick._is_admin()) OR f.owner = (SELECT pgtick._caller());

-- As pg_timetable 7.0 has it, for tools that check.
CREATE OR REPLACE VIEW timetable.migration AS
SELECT id, text 'pgtick' AS version FROM generate_series(0::bigint, 17) AS id;

GRANT SELECT, DELETE ON timetable.execution_log, timetable.log TO PUBLIC;
GRANT SELECT ON timetable.active_session, timetable.active_chain, timetable.migration TO PUBLIC;
