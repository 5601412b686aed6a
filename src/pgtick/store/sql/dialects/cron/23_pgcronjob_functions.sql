-- pgcronjob's functions. The names of their arguments are part of its interface.

CREATE OR REPLACE FUNCTION cron.is_valid_function(_function regprocedure) RETURNS boolean
LANGUAGE sql STABLE
RETURN nullif(cron._unfit(_function, to_regrole(quote_ident(current_user))) IS NULL, false);

CREATE OR REPLACE FUNCTION cron.register(
    _function regprocedure,
    _processes integer DEFAULT 1,
    _concurrent boolean DEFAULT true,
    _enabled boolean DEFAULT true,
    _runifwaiting boolean DEFAULT false,
    _retryonerror interval DEFAULT NULL,
    _randominterval boolean DEFAULT false,
    _intervalagain interval DEFAULT '100 ms',
    _intervaldone interval DEFAULT NULL,
    _runaftertimestamp timestamptz DEFAULT NULL,
    _rununtiltimestamp timestamptz DEFAULT NULL,
    _runaftertime time DEFAULT NULL,
    _rununtiltime time DEFAULT NULL,
    _connectionpool text DEFAULT NULL,
    _logtableaccess boolean DEFAULT true,
    _requestedby text DEFAULT session_user,
    _requestedat timestamptz DEFAULT now()
) RETURNS integer LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    pool integer := id FROM pgtick.concurrency_group WHERE name = _connectionpool;
    job integer;
BEGIN
    IF pool IS NULL AND _connectionpool IS NOT NULL THEN
        RAISE no_data_found USING
            MESSAGE = format('connection pool "%s" does not exist', _connectionpool),
            HINT = 'Create it with cron.New_Connection_Pool.';
    END IF;
    PERFORM cron._adopt_hstore();
    INSERT INTO cron.jobs (
        function, processes, concurrent, enabled, runifwaiting, retryonerror, randominterval,
        intervalagain, intervaldone, runaftertimestamp, rununtiltimestamp, runaftertime,
        rununtiltime, connectionpoolid, logtableaccess, requestedby, requestedat)
    VALUES (
        _function, _processes, _concurrent, _enabled, _runifwaiting, _retryonerror, _randominterval,
        _intervalagain, _intervaldone, _runaftertimestamp, _rununtiltimestamp, _runaftertime,
        _rununtiltime, pool, _logtableaccess, _requestedby, _requestedat)
    RETURNING jobid INTO job;
    RETURN job;
END $$;

CREATE OR REPLACE FUNCTION cron.new_connection_pool(_name text, _maxprocesses integer)
RETURNS integer LANGUAGE sql
BEGIN ATOMIC
    INSERT INTO pgtick.concurrency_group (name, max_running) VALUES (_name, _maxprocesses) RETURNING id;
END;

CREATE OR REPLACE FUNCTION cron._switch(_function regprocedure, wanted boolean) RETURNS integer
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    ids integer[] := ARRAY(
        SELECT jobid FROM cron.jobs WHERE function = cron._signature(_function) ORDER BY jobid);
BEGIN
    IF ids = '{}' THEN
        RAISE 'function % is not registered', _function;
    ELSIF cardinality(ids) > 1 THEN
        RAISE too_many_rows USING
            MESSAGE = format('function %s is registered more than once', _function),
            HINT = format('Set Enabled in cron.Jobs for JobID %s.', array_to_string(ids, ' or '));
    END IF;
    PERFORM cron._adopt_hstore() WHERE wanted;
    UPDATE cron.jobs SET enabled = wanted WHERE jobid = ids[1] AND enabled <> wanted;
    IF NOT FOUND THEN
        RAISE NOTICE 'function % is already %', _function,
            CASE WHEN wanted THEN 'enabled' ELSE 'disabled' END;
    END IF;
    RETURN ids[1];
END $$;

CREATE OR REPLACE FUNCTION cron.enable(_function regprocedure) RETURNS integer
LANGUAGE sql RETURN cron._switch(_function, true);

CREATE OR REPLACE FUNCTION cron.disable(_function regprocedure) RETURNS integer
LANGUAGE sql RETURN cron._switch(_function, false);

CREATE OR REPLACE FUNCTION cron._switch_process(process integer, wanted boolean) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job bigint;
    job_enabled boolean;
BEGIN
    PERFORM cron._adopt_hstore() WHERE wanted;
    UPDATE pgtick._my_cronjob c
    SET stay_paused = array_remove(stay_paused, p.job_id)
        || CASE WHEN NOT (c.enabled OR wanted) THEN ARRAY[p.job_id] END
    FROM pgtick._my_cronjob_process p WHERE p.id = process AND c.id = p.cronjob_id
    RETURNING p.job_id, c.enabled INTO job, job_enabled;
    IF NOT FOUND THEN
        RAISE no_data_found USING MESSAGE = format('process %s does not exist', process);
    END IF;
    UPDATE pgtick._my_job SET active = wanted AND job_enabled WHERE id = job;
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION cron.enable_process(_processid integer) RETURNS boolean
LANGUAGE sql RETURN cron._switch_process(_processid, true);

CREATE OR REPLACE FUNCTION cron.disable_process(_processid integer) RETURNS boolean
LANGUAGE sql RETURN cron._switch_process(_processid, false);

-- pg_cron's functions of this name take text, so a call never fits both.
CREATE OR REPLACE FUNCTION cron.schedule(_function regprocedure, _processid integer DEFAULT NULL)
RETURNS boolean LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgtick.wake(job_id) FROM (
        SELECT p.job_id FROM pgtick._my_cronjob_process p
        WHERE p.function = cron._signature(_function) AND p.id = coalesce(_processid, p.id)
        -- The one with most of its pause left.
        ORDER BY (SELECT runattime FROM cron.processes WHERE processid = p.id) DESC NULLS LAST LIMIT 1
    ) AS chosen;
    IF NOT FOUND THEN
        RAISE WARNING 'function % has no such process to wake', _function;
    END IF;
    RETURN true;
END $$;

CREATE OR REPLACE FUNCTION cron.generate_register_commands() RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
SET DateStyle = ISO SET IntervalStyle = postgres AS $$
BEGIN
    RETURN QUERY
    SELECT format('SELECT cron.New_Connection_Pool(_Name := %L, _MaxProcesses := %s);', name, maxprocesses)
    FROM cron.connectionpools ORDER BY connectionpoolid;

    RETURN QUERY
    SELECT format('SELECT cron.Register(%L', j.function)
{%- for name in 'Processes Concurrent Enabled RunIfWaiting RetryOnError RandomInterval IntervalAGAIN
    IntervalDONE RunAfterTimestamp RunUntilTimestamp RunAfterTime RunUntilTime ConnectionPool
    LogTableAccess RequestedBy RequestedAt'.split() %}
        || ', _{{ name }} := ' || quote_nullable({{ 'pool.name' if name == 'ConnectionPool' else 'j.' + name }}::text)
{%- endfor %} || ');'
    FROM cron.jobs j LEFT JOIN cron.connectionpools pool USING (connectionpoolid)
    WHERE (j.rununtiltimestamp < now()) IS NOT TRUE AND (j.intervaldone IS NOT NULL OR EXISTS (
        SELECT FROM cron.processes p WHERE p.jobid = j.jobid AND p.batchjobstate IS DISTINCT FROM 'DONE'))
    ORDER BY j.jobid;
END $$;

-- The log is a ring that never passes this function's limit. It is here for scripts that register it.
CREATE OR REPLACE FUNCTION cron.delete_old_log_rows(_processid integer) RETURNS cron.batchjobstate
LANGUAGE sql RETURN 'DONE'::cron.batchjobstate;

DO $$
BEGIN
    ALTER TYPE cron.batchjobstate SET SCHEMA public;
EXCEPTION WHEN duplicate_object OR insufficient_privilege OR invalid_schema_name THEN
    NULL;
END $$;
