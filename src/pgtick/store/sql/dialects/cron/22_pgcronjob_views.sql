-- pgcronjob's other tables and views.
{%- set counters = 'seq_scan seq_tup_read idx_scan idx_tup_fetch
    n_tup_ins n_tup_upd n_tup_del n_tup_hot_upd'.split() %}
{%- set status_columns = 'calls enabled runattime firstrunstartedat firstrunfinishedat
    lastrunstartedat lastrunfinishedat batchjobstate pgbackendpid'.split() %}

CREATE OR REPLACE VIEW cron.vjobs AS
SELECT jobid, function, processes,
       CASE WHEN concurrent THEN 'CONCURRENT' ELSE 'RUN_ALONE' END AS concurrent,
       CASE WHEN enabled THEN 'ENABLED' ELSE 'DISABLED' END AS enabled,
       CASE WHEN runifwaiting THEN 'RUN_IF_WAITING' ELSE 'ABORT_IF_WAITING' END AS runifwaiting,
       CASE WHEN retryonerror IS NULL THEN 'STOP_ON_ERROR' ELSE 'RETRY_ON_ERROR' END AS retryonerror,
       CASE WHEN randominterval THEN 'RANDOM_INTERVAL' ELSE 'EXACT_INTERVAL' END AS randominterval,
       intervalagain, intervaldone, runaftertimestamp, rununtiltimestamp, runaftertime, rununtiltime,
       requestedby, requestedat
FROM cron.jobs ORDER BY jobid;

CREATE OR REPLACE VIEW pgtick._cronjob_cycle AS
SELECT DISTINCT ON (c.connectionpoolid) c.connectionpoolid AS pool_id, t.*
FROM pgtick._my_cronjob c
JOIN pgtick._cronjob_process p ON p.cronjob_id = c.id
JOIN pgtick._cronjob_tally t ON t.process_id = p.id
WHERE t.calls > 0 ORDER BY c.connectionpoolid, p.id;

CREATE OR REPLACE VIEW cron.connectionpools AS
SELECT id AS connectionpoolid, name, max_running AS maxprocesses,
       (SELECT previous_started_at FROM pgtick._cronjob_cycle WHERE pool_id = g.id) AS lastcycleat,
       (SELECT last_started_at FROM pgtick._cronjob_cycle WHERE pool_id = g.id) AS thiscycleat,
       (SELECT process_id FROM pgtick._cronjob_cycle WHERE pool_id = g.id) AS cyclefirstprocessid
FROM pgtick.concurrency_group g;

CREATE OR REPLACE VIEW cron.log WITH (security_barrier) AS
SELECT id AS logid, process_id AS processid,
       CASE WHEN done THEN 'DONE' ELSE 'AGAIN'::cron.batchjobstate END AS batchjobstate,
       pid AS pgbackendpid, began_at AS starttxnat, started_at AS startedat, finished_at AS finishedat
{%- for name in counters %},
       counts_after[{{ loop.index }}] - counts_before[{{ loop.index }}] AS {{ name }}
{%- endfor %}
FROM pgtick._cronjob_log WHERE process_id IN (SELECT id FROM pgtick._my_cronjob_process);

CREATE OR REPLACE VIEW cron.vlog AS
SELECT logid, processid, batchjobstate, pgbackendpid, starttxnat::time AS starttxnat,
       finishedat - startedat AS duration, {{ counters[:-1] | join(', ') }}
FROM cron.log ORDER BY logid;

-- 7 is libpq's PGRES_FATAL_ERROR, which Perl's driver gives for any error from the server.
CREATE OR REPLACE VIEW cron.errorlog WITH (security_barrier) AS
SELECT id AS errorlogid, process_id AS processid, pid AS pgbackendpid, '7'::text AS pgerr,
       message AS pgerrstr, sqlstate AS pgstate, NULL::text AS perlcallerinfo,
       trim_scale(extract(epoch FROM retry_in)) AS retryinseconds, failed_at AS datestamp
FROM pgtick._cronjob_error WHERE process_id IN (SELECT id FROM pgtick._my_cronjob_process);

CREATE OR REPLACE VIEW cron.verrorlog AS
SELECT errorlogid, processid, function, pgbackendpid, pgerr, pgerrstr, pgstate, perlcallerinfo,
       retryinseconds, datestamp
FROM cron.errorlog JOIN pgtick._my_cronjob_process ON id = processid ORDER BY errorlogid DESC;

GRANT SELECT ON cron.vjobs, cron.vlog, cron.verrorlog TO PUBLIC;
GRANT SELECT, DELETE ON cron.log, cron.errorlog TO PUBLIC;
GRANT SELECT, INSERT, UPDATE, DELETE ON cron.connectionpools TO PUBLIC;

-- All of cron.Processes but StateData: what the calls have written, and what the model knows.
CREATE OR REPLACE VIEW pgtick._cronjob_status AS
SELECT p.id, t.calls, CASE WHEN c.enabled THEN j.active ELSE j.id <> ALL (c.stay_paused) END AS enabled,
       CASE WHEN NOT j.active THEN NULL
            WHEN run.state = 'taken' THEN greatest(run.ready_at, t.last_finished_at + j.repeat_pause)
            ELSE coalesce(run.ready_at, (SELECT next_at FROM pgtick._plan WHERE job_id = j.id))
       END AS runattime,
       t.first_started_at AS firstrunstartedat, t.first_finished_at AS firstrunfinishedat,
       t.last_started_at AS lastrunstartedat, t.last_finished_at AS lastrunfinishedat,
       CASE WHEN t.done THEN 'DONE'
            -- The end of its window also ends a process's work.
            WHEN run.id IS NULL AND (j.ends_at < now() OR (
                SELECT status = 'succeeded' FROM pgtick._history
                WHERE job_id BETWEEN j.id AND j.id  -- see pgtick._duration
                ORDER BY job_id DESC, id DESC LIMIT 1)) THEN 'DONE'
            WHEN NOT t.done THEN 'AGAIN'::cron.batchjobstate
       END AS batchjobstate,
       CASE WHEN run.state = 'taken' THEN run.pid END AS pgbackendpid
FROM pgtick._cronjob_process p
JOIN pgtick._cronjob c ON c.id = p.cronjob_id
JOIN pgtick._cronjob_tally t ON t.process_id = p.id
JOIN pgtick._job j ON j.id = p.job_id
LEFT JOIN LATERAL (
    SELECT * FROM pgtick._flight WHERE job_id = j.id ORDER BY state LIMIT 1) AS run ON true;

-- cron.Processes is over one table, so that UPDATE and FOR UPDATE lock rows as on a table.
CREATE OR REPLACE FUNCTION cron._make_process_views() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    role text;
BEGIN
    CREATE OR REPLACE VIEW cron.processes WITH (security_barrier) AS
    SELECT id AS processid, cronjob_id AS jobid,
{%- for name in status_columns %}
           (SELECT {{ name }} FROM pgtick._cronjob_status WHERE id = p.id) AS {{ name }},
{%- endfor %}
           statedata
    FROM pgtick._cronjob_process p
    WHERE pgtick._is_admin()
       OR (SELECT owner FROM pgtick._cronjob WHERE id = p.cronjob_id) = (SELECT pgtick._caller());

    CREATE OR REPLACE VIEW cron.vprocesses AS
    SELECT p.jobid, j.function, p.processid,
           pool.name || '(' || pool.connectionpoolid || ')' AS connectionpool, pool.maxprocesses,
           CASE WHEN p.runattime <= clock_timestamp() THEN 'RUNNING'
                WHEN p.runattime IS NULL THEN 'STOPPED' ELSE 'QUEUED' END AS status,
           round(extract(epoch FROM p.runattime - clock_timestamp()), 2) AS runinseconds,
           p.calls, p.batchjobstate,
           CASE WHEN a.pid IS NULL THEN 'CLOSED' ELSE 'OPEN' END AS connection, a.pid AS procpid,
           CASE WHEN a.wait_event_type = 'Lock' THEN 'WAITING' END AS waiting, a.query,
           clock_timestamp() - a.xact_start AS duration,
           p.lastrunfinishedat - p.firstrunstartedat AS totalduration,
           clock_timestamp() - p.lastrunfinishedat AS lastrun, p.statedata
    FROM (SELECT * FROM cron.processes OFFSET 0) AS p
    JOIN cron.jobs j USING (jobid)
    LEFT JOIN cron.connectionpools pool USING (connectionpoolid)
    LEFT JOIN pg_stat_activity a ON a.pid = p.pgbackendpid
    ORDER BY p.processid;

    GRANT SELECT, UPDATE, DELETE ON cron.processes TO PUBLIC;
    GRANT SELECT ON cron.vprocesses TO PUBLIC;
    -- Default privileges may have given this away, and a trigger would run as whoever writes.
    FOR role IN
        SELECT CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
        FROM pg_class, aclexplode(relacl)
        WHERE oid = 'cron.processes'::regclass AND privilege_type = 'TRIGGER' AND grantee <> relowner
    LOOP
        EXECUTE format('REVOKE TRIGGER ON cron.processes, cron.vprocesses FROM %s', role);
    END LOOP;
END $$;

-- Gives StateData its type if hstore has been installed since. Until then it can hold only NULL.
CREATE OR REPLACE FUNCTION cron._adopt_hstore() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    hstore regtype;
BEGIN
    -- The second look is from behind the lock: another session may have got here first.
    FOR look IN 1 .. 2 LOOP
        hstore := to_regtype(extnamespace::regnamespace || '.hstore')
                  FROM pg_extension WHERE extname = 'hstore';
        IF hstore IS NULL OR hstore = (
            SELECT atttypid FROM pg_attribute
            WHERE attrelid = 'pgtick._cronjob_process'::regclass AND attname = 'statedata'
        ) THEN
            RETURN;
        END IF;
        LOCK pgtick._cronjob_process;
    END LOOP;
    DROP VIEW IF EXISTS cron.vprocesses, cron.processes;
    EXECUTE format(
        'ALTER TABLE pgtick._cronjob_process DROP IF EXISTS statedata, ADD statedata %s', hstore);
    PERFORM cron._make_process_views();
EXCEPTION WHEN dependent_objects_still_exist OR insufficient_privilege THEN
    RAISE WARNING 'cron.Processes.StateData cannot become an hstore yet: %', SQLERRM;
END $$;

DO $$ BEGIN PERFORM cron._make_process_views(), cron._adopt_hstore(); END $$;
