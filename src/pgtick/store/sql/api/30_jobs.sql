-- Jobs and steps as people see them, and the checks on what they write.
{%- macro first_problem(options) %}CASE
{%- for o in options %}
{%- if o.choices %}
        WHEN NEW.{{ o.name }} NOT IN ({{ o.choices | map('literal') | join(', ') }}) THEN format(
            '{{ o.name }} must be one of {{ o.choices | join(', ') }}, not "%s"', NEW.{{ o.name }})
{%- elif o.minimum is not none %}
        WHEN NEW.{{ o.name }} NOT BETWEEN {{ o.minimum | literal }} AND {{ o.maximum | literal }}
        THEN format('{{ o.name }} must be from {{ o.minimum }} to {{ o.maximum }}, not %s', NEW.{{ o.name }})
{%- elif o.max_bytes %}
        WHEN octet_length(NEW.{{ o.name }}) > {{ o.max_bytes }}
        THEN '{{ o.name }} is longer than {{ o.max_bytes }} bytes'
{%- elif o.type == 'timestamptz' %}
        WHEN NEW.{{ o.name }} NOT BETWEEN '1900-01-01 00:00+00' AND '9000-01-01 00:00+00'
        THEN format('{{ o.name }} must be between the years 1900 and 9000, not %s', NEW.{{ o.name }})
{%- elif o.type == 'time' %}
        WHEN NEW.{{ o.name }} = '24:00' THEN '{{ o.name }} must be before 24:00'
{%- elif o.type == 'text[]' %}
        WHEN array_ndims(NEW.{{ o.name }}) > 1 OR cardinality(NEW.{{ o.name }}) > 1000
            OR array_position(NEW.{{ o.name }}, NULL) > 0
        THEN '{{ o.name }} must be a plain list of at most 1000 names'
{%- endif %}
{%- endfor %}
{%- endmacro %}

-- Every column of the caller's jobs, steps and parameters. Dialects build on these three.
CREATE OR REPLACE VIEW pgtick._my_job WITH (security_barrier) AS
SELECT * FROM pgtick._job WHERE pgtick._is_admin() OR owner = (SELECT pgtick._caller());

CREATE OR REPLACE VIEW pgtick._my_step WITH (security_barrier) AS
SELECT * FROM pgtick._step s
WHERE pgtick._is_admin() OR (SELECT pgtick._caller())
    = coalesce((SELECT owner FROM pgtick._job WHERE id = s.job_id), s.parked_by);

CREATE OR REPLACE VIEW pgtick._my_parameter WITH (security_barrier) AS
SELECT * FROM pgtick._parameter p
WHERE pgtick._is_admin() OR EXISTS (SELECT FROM pgtick._my_step WHERE id = p.step_id);

CREATE OR REPLACE VIEW pgtick.job AS
SELECT id, {{ job_options | map(attribute='name') | join(', ') }}, source FROM pgtick._my_job;

CREATE OR REPLACE VIEW pgtick.step AS
SELECT id, job_id, {{ step_options | map(attribute='name') | join(', ') }} FROM pgtick._my_step;

CREATE OR REPLACE VIEW pgtick.parameter AS
SELECT step_id, position, value FROM pgtick._my_parameter;

GRANT SELECT, INSERT, UPDATE, DELETE
ON pgtick._my_job, pgtick._my_step, pgtick._my_parameter, pgtick.job, pgtick.step, pgtick.parameter
TO PUBLIC;

-- The triggers below do the work of CHECK OPTION, and earlier: ON CONFLICT reaches the row that it
-- collides with past any view's filter, so a row that collides with another's must not get so far.
CREATE OR REPLACE FUNCTION pgtick._id_in_use(kind text, id bigint) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
{{ by_index }} AS $$
BEGIN
    IF kind = 'job' THEN
        RETURN EXISTS (SELECT FROM pgtick._job j WHERE j.id = _id_in_use.id);
    END IF;
    RETURN EXISTS (SELECT FROM pgtick._step s WHERE s.id = _id_in_use.id);
END $$;

-- A job may bring its own id. But ids tie runs to jobs, and the sequence follows the highest one.
CREATE OR REPLACE FUNCTION pgtick._id_is_open_to(role regrole, job bigint) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
{{ by_index }} AS $$
BEGIN
    RETURN job <= coalesce(pg_sequence_last_value('pgtick._job_id_seq'), 0) + 1000000000
        AND role = coalesce(
            (SELECT owner FROM pgtick._job WHERE id = job),
            (SELECT owner FROM pgtick._change WHERE job_id BETWEEN job AND job  -- see _duration
             ORDER BY job_id DESC, id DESC LIMIT 1), role);
END $$;

CREATE OR REPLACE FUNCTION pgtick._refuse(what text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF pgtick._caller() IS NULL THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role "%s" may not use pgtick', current_user),
            HINT = format('Let it in with: GRANT USAGE ON SCHEMA {{ entry_schema }} TO %I', current_user);
    END IF;
    RAISE insufficient_privilege USING MESSAGE = format('permission denied for %s', what);
END $$;

-- Runs as the writer, to know who that is.
CREATE OR REPLACE FUNCTION pgtick._check_job() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    problem text;
BEGIN
    IF NEW.owner_name IS DISTINCT FROM OLD.owner_name AND NEW.owner IS NOT DISTINCT FROM OLD.owner
    THEN
        NEW.owner := quote_ident(NEW.owner_name)::regrole;
    END IF;
    NEW.owner := coalesce(NEW.owner, OLD.owner, to_regrole(quote_ident(current_user)));
    IF NOT pgtick._is_admin() THEN
        IF (NEW.owner = pgtick._caller() AND NEW.owner = coalesce(OLD.owner, NEW.owner)) IS NOT TRUE
        THEN
            PERFORM pgtick._refuse('a job of another role');
        END IF;
        IF TG_OP = 'INSERT' AND NOT pgtick._id_is_open_to(NEW.owner, NEW.id) THEN
            PERFORM pgtick._refuse(format('job id %s', NEW.id));
        END IF;
    END IF;

    NEW.database := coalesce(NEW.database, current_database());
    NEW.cron_nodename := coalesce(NEW.cron_nodename, 'localhost');
    NEW.cron_nodeport := coalesce(NEW.cron_nodeport, current_setting('port')::integer);
    NEW.depends_on := nullif(NEW.depends_on, '{}');
    IF NEW.name IS NULL THEN
        NEW.file_key := coalesce(NEW.file_key, OLD.file_key, gen_random_uuid()::text);
    END IF;
    problem := {{ first_problem(job_options) }}
        WHEN NEW.id <> OLD.id THEN 'the id of a job cannot change'
        WHEN NEW.ends_at < NEW.starts_at THEN 'ends_at is before starts_at'
        WHEN NEW.depends_on IS NOT NULL AND NEW.schedule IS NOT NULL
        THEN 'a job with depends_on runs after those jobs, so it takes no schedule'
        WHEN NEW.loops > 1 AND NEW.repeat = 'off' THEN 'loops needs repeat'
        WHEN NEW.cron_nodename !~ '^(|localhost|127\.0\.0\.1|::1|[/@].*)$'
        THEN format('nodename "%s" is another host; jobs run on this server', NEW.cron_nodename)
    END;
    IF problem IS NOT NULL THEN
        RAISE check_violation USING MESSAGE = problem;
    END IF;
    IF NEW.schedule IS NOT NULL AND NEW.schedule IS DISTINCT FROM OLD.schedule THEN
        problem := pgtick._check_schedule(NEW.schedule);  -- cheaper than PERFORM
    END IF;
    IF NEW.timezone IS DISTINCT FROM OLD.timezone OR TG_OP = 'INSERT' THEN
        NEW.timezone := pgtick._zone_name(NEW.timezone);
    END IF;
    IF NEW.calendar IS NOT NULL AND NEW.calendar IS DISTINCT FROM OLD.calendar THEN
        PERFORM FROM pgtick.calendar WHERE name = NEW.calendar;
        IF NOT FOUND THEN
            RAISE foreign_key_violation USING
                MESSAGE = format('calendar "%s" does not exist', NEW.calendar),
                HINT = 'Add it to pgtick.calendar first.';
        END IF;
    END IF;
    IF NEW.concurrency_group IS NOT NULL
        AND NEW.concurrency_group IS DISTINCT FROM OLD.concurrency_group
    THEN
        PERFORM FROM pgtick.concurrency_group WHERE name = NEW.concurrency_group;
        IF NOT FOUND THEN
            RAISE foreign_key_violation USING
                MESSAGE = format('concurrency_group "%s" does not exist', NEW.concurrency_group),
                HINT = 'Add it to pgtick.concurrency_group first.';
        END IF;
    END IF;

    -- A dropped role leaves its name behind, for the error that its runs will give.
    NEW.owner_name := CASE WHEN NEW.owner::text = NEW.owner::oid::text THEN OLD.owner_name
                           ELSE pg_get_userbyid(NEW.owner) END;
    IF NEW.owner_name IS NULL THEN
        RAISE undefined_object USING MESSAGE = format('role %s does not exist', NEW.owner);
    END IF;
    IF (NEW.owner, NEW.database) IS DISTINCT FROM (OLD.owner, OLD.database)
        -- A node moves jobs here when it finds itself in a copy, which must not fail.
        AND (NEW.owner, NEW.database) IS DISTINCT FROM (OLD.owner, current_database()::text)
        AND NOT has_database_privilege(NEW.owner, NEW.database, 'CONNECT')
    THEN
        RAISE insufficient_privilege USING MESSAGE = format(
            'role "%s" may not connect to database "%s"', NEW.owner_name, NEW.database);
    END IF;

    -- An import says from when a job's due times are no longer the other scheduler's.
    NEW.since := CASE WHEN NEW.since <> OLD.since AND pgtick._is_admin() THEN NEW.since WHEN
        (NEW.active, {{ timing_columns | map('prefixed', 'NEW.') | join(', ') }}) IS NOT DISTINCT FROM
        (OLD.active, {{ timing_columns | map('prefixed', 'OLD.') | join(', ') }})
    THEN OLD.since ELSE clock_timestamp() END;
    IF pg_trigger_depth() = 1 THEN
        NEW.needs := OLD.needs;
    END IF;
    NEW.lane := json_build_array(
        NEW.owner::oid::bigint, NEW.database, NEW.concurrency_group, NEW.node, nullif(NEW.needs, '{}'));
    RETURN NEW;
END $$;
CREATE OR REPLACE TRIGGER check_values BEFORE INSERT OR UPDATE ON pgtick._job
FOR EACH ROW EXECUTE FUNCTION pgtick._check_job();

CREATE OR REPLACE FUNCTION pgtick._check_step() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp {{ by_index }} AS $$
DECLARE
    problem text;
BEGIN
    IF NOT pgtick._is_admin() AND (
        pgtick._caller() IS NULL
        OR NEW.job_id IS NOT NULL AND NOT EXISTS (SELECT FROM pgtick._my_job WHERE id = NEW.job_id)
        OR pgtick._id_in_use('step', NEW.id)
            AND NOT EXISTS (SELECT FROM pgtick._my_step WHERE id = NEW.id)
    ) THEN
        PERFORM pgtick._refuse('a step of a job that is not yours');
    END IF;
    NEW.parked_by := CASE WHEN NEW.job_id IS NULL THEN coalesce(OLD.parked_by, pgtick._caller()) END;
    problem := {{ first_problem(step_options) }}
        WHEN NEW.id <> OLD.id THEN 'the id of a step cannot change'
        WHEN NEW.command IS NULL THEN 'a step needs a command'
        WHEN NEW.position IN ('NaN', 'Infinity', '-Infinity') THEN 'position must be a number'
        WHEN NEW.database IS NOT NULL AND btrim(NEW.connection) <> ''
        THEN 'a step takes a database or a connection, not both'
    END;
    IF problem IS NOT NULL THEN
        RAISE check_violation USING MESSAGE = problem;
    END IF;
    RETURN NEW;
END $$;
CREATE OR REPLACE TRIGGER check_values BEFORE INSERT OR UPDATE ON pgtick._step
FOR EACH ROW EXECUTE FUNCTION pgtick._check_step();

-- Triggers fire by name, so check_values has seen that the job is the writer's.
CREATE OR REPLACE FUNCTION pgtick._place_step() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp {{ by_index }} AS $$
BEGIN
    NEW.position := 10 + coalesce((
        SELECT position FROM pgtick._step WHERE job_id = NEW.job_id AND id <> NEW.id
        ORDER BY position DESC LIMIT 1), 0);
    RETURN NEW;
END $$;
CREATE OR REPLACE TRIGGER place BEFORE INSERT OR UPDATE ON pgtick._step
FOR EACH ROW WHEN (NEW.position IS NULL) EXECUTE FUNCTION pgtick._place_step();

CREATE OR REPLACE FUNCTION pgtick._check_parameter() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp {{ by_index }} AS $$
BEGIN
    IF NOT pgtick._is_admin() AND NOT EXISTS (SELECT FROM pgtick._my_step WHERE id = NEW.step_id)
    THEN
        PERFORM pgtick._refuse('a step of a job that is not yours');
    END IF;
    RETURN NEW;
END $$;
CREATE OR REPLACE TRIGGER check_values BEFORE INSERT OR UPDATE ON pgtick._parameter
FOR EACH ROW EXECUTE FUNCTION pgtick._check_parameter();

-- Looks once at each job whose steps a statement has changed. Its `needs` only steer a run to a
-- node that offers them: the node checks each execution for itself.
CREATE OR REPLACE FUNCTION pgtick._review_steps() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp {{ by_index }} AS $$
DECLARE
    jobs bigint[];
    job bigint;
    steps bigint;
    needed text[];
BEGIN
    IF TG_OP = 'UPDATE' THEN
        jobs := ARRAY(SELECT job_id FROM changed UNION SELECT job_id FROM earlier);
    ELSE
        jobs := ARRAY(SELECT DISTINCT job_id FROM changed);
    END IF;
    FOREACH job IN ARRAY jobs LOOP
        SELECT count(*), array_remove(ARRAY[
            CASE WHEN bool_or(active AND kind = 'builtin'
                              AND command IN ('Download', 'CopyFromFile', 'CopyToFile'))
                 THEN 'files' END,
            CASE WHEN bool_or(active AND (kind = 'sql' AND btrim(connection) <> ''
                              OR kind = 'builtin' AND command IN ('Download', 'SendMail', 'HTTP')))
                 THEN 'network' END,
            CASE WHEN bool_or(active AND (kind = 'program'
                              OR kind = 'builtin' AND command IN ('CopyFromProgram', 'CopyToProgram')))
                 THEN 'programs' END
        ], NULL) INTO steps, needed FROM pgtick._step WHERE job_id = job;
        IF steps > {{ max_steps }} THEN
            RAISE check_violation USING MESSAGE = 'a job has at most {{ max_steps }} steps';
        ELSIF steps = 0 THEN
            needed := NULL;
        END IF;
        UPDATE pgtick._job SET needs = needed WHERE id = job AND needs IS DISTINCT FROM needed;
    END LOOP;
    RETURN NULL;
END $$;
CREATE OR REPLACE TRIGGER review_added AFTER INSERT ON pgtick._step
REFERENCING NEW TABLE AS changed EXECUTE FUNCTION pgtick._review_steps();
CREATE OR REPLACE TRIGGER review_edited AFTER UPDATE ON pgtick._step
REFERENCING NEW TABLE AS changed OLD TABLE AS earlier EXECUTE FUNCTION pgtick._review_steps();
CREATE OR REPLACE TRIGGER review_removed AFTER DELETE ON pgtick._step
REFERENCING OLD TABLE AS changed EXECUTE FUNCTION pgtick._review_steps();
