-- pg_cron's interface. Its errors keep pg_cron's texts and SQLSTATEs, which clients match on.

CREATE OR REPLACE VIEW cron.job AS
SELECT id AS jobid, schedule, command, cron_nodename AS nodename, cron_nodeport AS nodeport,
       database, owner_name AS username, active, name AS jobname
FROM pgtick._my_job;

{% set status %}CASE WHEN status = 'queued' THEN 'starting'
    WHEN status IN ('cancelled', 'unknown') THEN 'failed' ELSE status END{% endset -%}
-- Without these the planner expects nearly all runs to have failed, and plans for millions of rows.
CREATE STATISTICS IF NOT EXISTS pgtick._cron_status ON ({{ status }}) FROM pgtick._history;

CREATE OR REPLACE VIEW cron.job_run_details WITH (security_barrier) AS
SELECT job_id AS jobid, id AS runid, pid AS job_pid, database, owner_name AS username, command,
       {{ status }} AS status,
       message AS return_message, started_at AS start_time, finished_at AS end_time
FROM pgtick._any_run
WHERE status NOT IN ('skipped', 'missed')
  AND ((SELECT pgtick._is_admin()) OR owner = (SELECT pgtick._caller()))
ORDER BY started_at DESC;  -- this and the rule: see pgtick.run
CREATE OR REPLACE RULE delete_run AS ON DELETE TO cron.job_run_details DO INSTEAD
DELETE FROM pgtick._history h WHERE h.id = OLD.runid
RETURNING h.job_id, h.id, h.pid, h.database, h.owner_name, h.command,
          CASE h.status WHEN 'succeeded' THEN h.status ELSE 'failed' END,
          h.message, h.started_at, h.finished_at;

-- They can be read like pg_cron's sequences, but not set back.
CREATE OR REPLACE VIEW cron.jobid_seq AS SELECT * FROM pgtick._job_id_seq;
CREATE OR REPLACE VIEW cron.runid_seq AS SELECT * FROM pgtick._run_id_seq;

GRANT SELECT, INSERT, UPDATE, DELETE ON cron.job TO PUBLIC;
GRANT SELECT, DELETE ON cron.job_run_details TO PUBLIC;
GRANT SELECT ON cron.jobid_seq, cron.runid_seq TO PUBLIC;

-- Only for scripts that name it: nodes learn of changes by themselves.
CREATE OR REPLACE FUNCTION cron.job_cache_invalidate() RETURNS trigger
LANGUAGE plpgsql AS $$ BEGIN RETURN NULL; END $$;

-- Checks a role and a database that a caller has named, in pg_cron's order.
CREATE OR REPLACE FUNCTION cron._check_target(username text, database text, refusal text)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    can_log_in boolean := rolcanlogin FROM pg_roles WHERE rolname = username;
    role text := coalesce(username, current_user);
BEGIN
    IF username IS NOT NULL AND NOT pgtick._is_admin() THEN
        RAISE internal_error USING MESSAGE = refusal;
    ELSIF username IS NOT NULL AND can_log_in IS NULL THEN
        RAISE internal_error USING MESSAGE = format('role "%s" does not exist', username);
    ELSIF NOT can_log_in THEN
        RAISE internal_error USING MESSAGE = format('role "%s" can not log in', username),
            DETAIL = 'Jobs may only be run by roles that have the LOGIN attribute.';
    ELSIF NOT has_database_privilege(role, database, 'CONNECT') THEN
        RAISE internal_error USING
            MESSAGE = format('User %s does not have CONNECT privilege on %s', role, database);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION cron.schedule_in_database(
    job_name text, schedule text, command text, database text,
    username text DEFAULT NULL, active boolean DEFAULT true
) RETURNS bigint LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_column
DECLARE
    missing text := CASE WHEN job_name IS NULL THEN 'job_name' WHEN schedule IS NULL THEN 'schedule'
                         WHEN command IS NULL THEN 'command' END;
    job bigint;
BEGIN
    IF missing IS NOT NULL THEN
        RAISE internal_error USING MESSAGE = format('%s can not be NULL', missing);
    END IF;
    IF username IS NOT NULL OR database IS NOT NULL THEN
        PERFORM pgtick._check_schedule(schedule), cron._check_target(
            username, coalesce(database, current_database()),
            'must be superuser to create a job for another role');
    END IF;
    INSERT INTO pgtick._my_job (name, schedule, command, database, owner_name, active)
    VALUES (job_name, schedule, command, database, username, coalesce(active, true))
    ON CONFLICT (name, owner) DO UPDATE
    SET schedule = excluded.schedule, command = excluded.command, database = excluded.database
    RETURNING id INTO job;
    RETURN job;
END $$;

CREATE OR REPLACE FUNCTION cron.schedule(job_name text, schedule text, command text) RETURNS bigint
LANGUAGE sql
RETURN cron.schedule_in_database(job_name, schedule, command, NULL);

CREATE OR REPLACE FUNCTION cron.schedule(schedule text, command text) RETURNS bigint
LANGUAGE plpgsql STRICT AS $$
DECLARE
    job bigint;
BEGIN
    INSERT INTO pgtick._my_job (schedule, command) VALUES ($1, $2) RETURNING id INTO job;
    RETURN job;
END $$;

CREATE OR REPLACE FUNCTION cron.alter_job(
    job_id bigint, schedule text DEFAULT NULL, command text DEFAULT NULL,
    database text DEFAULT NULL, username text DEFAULT NULL, active boolean DEFAULT NULL
) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp {{ by_index }} AS $$
#variable_conflict use_variable
BEGIN
    IF job_id IS NULL THEN
        RAISE internal_error USING MESSAGE = 'job_id can not be NULL';
    END IF;
    PERFORM cron._check_target(username, database, 'must be superuser to alter username');
    PERFORM pgtick._check_schedule(schedule) WHERE schedule IS NOT NULL;
    IF num_nonnulls(schedule, command, database, username, active) = 0 THEN
        RAISE internal_error USING MESSAGE = 'no updates specified',
            HINT = 'You must specify at least one job attribute to change when calling alter_job';
    END IF;
    UPDATE pgtick._my_job j
    SET schedule = coalesce(schedule, j.schedule), command = coalesce(command, j.command),
        database = coalesce(database, j.database), active = coalesce(active, j.active),
        owner = coalesce(quote_ident(username)::regrole, j.owner)
    WHERE j.id = job_id;
    IF NOT FOUND THEN
        RAISE internal_error USING
            MESSAGE = format('Job %s does not exist or you don''t own it', job_id);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION cron.unschedule(job_id bigint) RETURNS boolean
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp {{ by_index }} AS $$
BEGIN
    DELETE FROM pgtick._my_job WHERE id = job_id;
    IF FOUND THEN
        RETURN true;
    ELSIF pgtick._id_in_use('job', job_id) THEN
        PERFORM pgtick._refuse('table job');
    END IF;
    RAISE internal_error USING MESSAGE = format('could not find valid entry for job %s', job_id);
END $$;

CREATE OR REPLACE FUNCTION cron.unschedule(job_name text) RETURNS boolean
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp {{ by_index }} AS $$
BEGIN
    DELETE FROM pgtick._my_job WHERE name = job_name AND owner = (SELECT pgtick._caller());
    IF FOUND THEN
        RETURN true;
    END IF;
    RAISE internal_error USING MESSAGE = format('could not find valid entry for job ''%s''', job_name);
END $$;
