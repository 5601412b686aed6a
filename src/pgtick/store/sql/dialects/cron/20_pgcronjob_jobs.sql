-- pgcronjob's interface: cron.Jobs, and how each of its rows becomes jobs of the model.
{%- set settings = 'function, processes, concurrent, enabled, runifwaiting, retryonerror,
    randominterval, intervalagain, intervaldone, runaftertimestamp, rununtiltimestamp, runaftertime,
    rununtiltime, connectionpoolid, logtableaccess, requestedby, requestedat' %}

-- The type belongs in schema public, where it needs no prefix, but that may be closed or have one
-- already. So these files know it as cron.batchjobstate, and the last of them moves it if it can.
DO $$
BEGIN
    IF to_regtype('cron.batchjobstate') IS NOT NULL THEN
        RETURN;
    ELSIF EXISTS (
        SELECT FROM pg_type
        WHERE typname = 'batchjobstate' AND typnamespace = to_regnamespace('public')
          AND pg_get_userbyid(typowner) = current_user
          AND obj_description(oid, 'pg_type') = {{ dialect_mark | literal }}
    ) THEN
        ALTER TYPE public.batchjobstate SET SCHEMA cron;
    ELSE
        CREATE TYPE cron.batchjobstate AS ENUM ('AGAIN', 'DONE');
        COMMENT ON TYPE cron.batchjobstate IS {{ dialect_mark | literal }};
    END IF;
END $$;

CREATE OR REPLACE VIEW pgtick._my_cronjob WITH (security_barrier) AS
SELECT * FROM pgtick._cronjob WHERE pgtick._is_admin() OR owner = (SELECT pgtick._caller());

CREATE OR REPLACE VIEW pgtick._my_cronjob_process AS
SELECT p.id, p.cronjob_id, p.job_id, c.function
FROM pgtick._cronjob_process p JOIN pgtick._my_cronjob c ON c.id = p.cronjob_id;

CREATE OR REPLACE VIEW cron.jobs AS SELECT id AS jobid, {{ settings }} FROM pgtick._my_cronjob;

-- Nobody may give an id, so ON CONFLICT cannot reach another role's row.
GRANT SELECT, DELETE, INSERT ({{ settings }}), UPDATE ({{ settings }}) ON cron.jobs TO PUBLIC;
GRANT SELECT, UPDATE (stay_paused) ON pgtick._my_cronjob TO PUBLIC;
GRANT SELECT ON pgtick._my_cronjob_process TO PUBLIC;

-- Jobs.Function is spelled as pgcronjob spells it: with its schema, unless that is public.
CREATE OR REPLACE FUNCTION cron._signature(function regprocedure) RETURNS text
LANGUAGE sql STABLE SET search_path = public, pg_temp
RETURN function::text;

CREATE OR REPLACE FUNCTION cron._function(signature text) RETURNS regprocedure
LANGUAGE sql STABLE SET search_path = public, pg_temp
RETURN signature::regprocedure;

-- Why this role cannot have this function as a job, if that is so.
CREATE OR REPLACE FUNCTION cron._unfit(function regprocedure, role regrole) RETURNS text
LANGUAGE sql STABLE
RETURN (
    SELECT CASE
        WHEN p.oid IS NULL THEN 'it does not exist'
        WHEN p.prokind <> 'f' THEN 'it is not a plain function'
        WHEN p.proretset OR t.typname <> 'batchjobstate'
        THEN format('it must return batchjobstate, not %s', pg_get_function_result(p.oid))
        WHEN oidvectortypes(p.proargtypes) NOT IN ('', 'integer')
        THEN 'it must take one integer, the ProcessID, or no argument'
        WHEN p.pronamespace = pg_my_temp_schema() THEN 'it is temporary'
        WHEN NOT (has_function_privilege(role, p.oid, 'EXECUTE')
                  AND has_schema_privilege(role, p.pronamespace, 'USAGE'))
        THEN format('role %s may not execute it', role)
    END
    FROM (SELECT) AS always
    LEFT JOIN (pg_proc p JOIN pg_type t ON t.oid = p.prorettype) ON p.oid = function);

-- Runs as the writer, to know who that is.
CREATE OR REPLACE FUNCTION cron._check_cronjob() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    function regprocedure;
    problem text;
    jobs bigint[] := ARRAY(SELECT job_id FROM pgtick._my_cronjob_process WHERE cronjob_id = OLD.id);
BEGIN
    IF TG_OP = 'INSERT' THEN
        NEW.owner := pgtick._caller();
        NEW.timezone := current_setting('TimeZone');
        PERFORM pgtick._refuse('table jobs') WHERE NEW.owner IS NULL;
    END IF;
    IF TG_OP = 'INSERT' OR NEW.function IS DISTINCT FROM OLD.function THEN
        function := cron._function(NEW.function);
        problem := cron._unfit(function, NEW.owner);
        IF problem IS NOT NULL THEN
            RAISE 'function % cannot be a job: %', coalesce(NEW.function, 'NULL'), problem;
        END IF;
        NEW.function := cron._signature(function);
        NEW.statement := format('SELECT %s.%I(%s)::pg_catalog.text', pronamespace::regnamespace,
                                proname, repeat('$1', pronargs)) FROM pg_proc WHERE oid = function;
    END IF;
    IF NEW.enabled <> OLD.enabled THEN
        NEW.stay_paused := ARRAY(
            SELECT id FROM pgtick._my_job WHERE id = ANY (jobs) AND NOT active AND OLD.enabled);
        UPDATE pgtick._my_job SET active = NEW.enabled AND id <> ALL (OLD.stay_paused)
        WHERE id = ANY (jobs);
    END IF;
    RETURN NEW;
END $$;
CREATE OR REPLACE TRIGGER check_values BEFORE INSERT OR UPDATE ON pgtick._cronjob
FOR EACH ROW EXECUTE FUNCTION cron._check_cronjob();

-- The time-of-day window, in a zone that nodes know. A session's zone may also be a bare offset.
CREATE OR REPLACE FUNCTION cron._window(
    c pgtick._cronjob, OUT timezone text, OUT opens time, OUT closes time
) LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    shift interval := (now() AT TIME ZONE c.timezone) - (now() AT TIME ZONE 'UTC');
    later timestamptz := now() + '6 months';
BEGIN
    timezone := name FROM pgtick._zone WHERE folded = lower(c.timezone COLLATE "C");
    opens := c.runaftertime;
    closes := nullif(c.rununtiltime, '24:00');
    IF timezone IS NULL AND coalesce(opens, closes) IS NOT NULL THEN
        IF shift <> (later AT TIME ZONE c.timezone) - (later AT TIME ZONE 'UTC') THEN
            PERFORM pgtick._zone_name(c.timezone);  -- refuses it
        END IF;
        opens := coalesce(opens, '00:00') - shift;
        closes := coalesce(closes, '23:59:59.999999') - shift;
    END IF;
    timezone := coalesce(timezone, 'UTC');
END $$;

-- Sets the options that cron.Jobs has a word for. Others, such as a timeout, are left as they are.
CREATE OR REPLACE FUNCTION cron._apply_cronjob() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    hours record := cron._window(NEW);
    present bigint := count(*) FROM pgtick._cronjob_process WHERE cronjob_id = NEW.id;
BEGIN
    IF NEW.processes IS DISTINCT FROM OLD.processes THEN
        DELETE FROM pgtick._cronjob_process WHERE id IN (
            SELECT id FROM pgtick._cronjob_process WHERE cronjob_id = NEW.id
            ORDER BY id OFFSET NEW.processes);
        WITH job AS (
            INSERT INTO pgtick._job
                (owner, active, repeat, transaction, pause_after_failures, keep_runs, source)
            SELECT NEW.owner, NEW.enabled, 'until_done', 'atomic', 1, 1000, 'cron.Register'
            FROM generate_series(present + 1, NEW.processes) RETURNING id
        ), process AS (
            INSERT INTO pgtick._cronjob_process (cronjob_id, job_id)
            SELECT NEW.id, id FROM job RETURNING id, job_id
        )
        INSERT INTO pgtick._cronjob_tally (process_id, job_id, owner)
        SELECT id, job_id, NEW.owner FROM process;
    END IF;
    UPDATE pgtick._job j
    SET name = format('%s #%s', NEW.function, p.id),
        command = format('SELECT cron._call(%s)', p.id),
        schedule = coalesce(
            '@after ' || CASE WHEN NEW.intervaldone < '10 ms' THEN 0
                              ELSE trim_scale(extract(epoch FROM NEW.intervaldone)) END || ' seconds',
            '@once'),
        repeat_pause = NEW.intervalagain,
        random_pause = NEW.randominterval,
        yield_to_locks = NOT NEW.runifwaiting,
        retries = CASE WHEN NEW.retryonerror IS NULL THEN 0 ELSE 2147483647 END,
        retry_delay = coalesce(NEW.retryonerror, j.retry_delay),
        retry_max_delay = coalesce(NEW.retryonerror, j.retry_max_delay),
        starts_at = nullif(NEW.runaftertimestamp, '-infinity'),
        ends_at = nullif(NEW.rununtiltimestamp, 'infinity'),
        timezone = hours.timezone, window_start = hours.opens, window_end = hours.closes,
        concurrency_group = (SELECT name FROM pgtick._group WHERE id = NEW.connectionpoolid)
    FROM pgtick._cronjob_process p WHERE p.cronjob_id = NEW.id AND j.id = p.job_id;
    RETURN NULL;
END $$;
CREATE OR REPLACE TRIGGER apply AFTER INSERT OR UPDATE OF
    function, processes, runifwaiting, retryonerror, randominterval, intervalagain, intervaldone,
    runaftertimestamp, rununtiltimestamp, runaftertime, rununtiltime, connectionpoolid
ON pgtick._cronjob FOR EACH ROW EXECUTE FUNCTION cron._apply_cronjob();

-- Fires after the cascade to the tally, which has waited for a call that was writing its log row.
CREATE OR REPLACE FUNCTION cron._remove_process() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM pgtick._job WHERE id = OLD.job_id;
    DELETE FROM pgtick._cronjob_log WHERE process_id = OLD.id;
    DELETE FROM pgtick._cronjob_error WHERE process_id = OLD.id;
    RETURN NULL;
END $$;
CREATE OR REPLACE TRIGGER remove AFTER DELETE ON pgtick._cronjob_process
FOR EACH ROW EXECUTE FUNCTION cron._remove_process();
