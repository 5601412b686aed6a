-- The public functions that make, remove and start jobs.

-- The caller's job of that name. An admin also reaches another's, if only one has the name.
CREATE OR REPLACE FUNCTION pgtick._job_named(job_name text) RETURNS bigint
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp {{ by_index }} AS $$
DECLARE
    ids bigint[] := ARRAY(
        SELECT id FROM pgtick._my_job WHERE name = job_name AND owner = pgtick._caller());
BEGIN
    IF ids = '{}' THEN
        ids := ARRAY(SELECT id FROM pgtick._my_job WHERE name = job_name);
    END IF;
    IF ids = '{}' THEN
        IF pgtick._caller() IS NULL THEN
            PERFORM pgtick._refuse('jobs');
        END IF;
        RAISE undefined_object USING MESSAGE = format('job "%s" does not exist', job_name);
    ELSIF cardinality(ids) > 1 THEN
        RAISE ambiguous_parameter USING
            MESSAGE = format('several roles have a job "%s"', job_name),
            HINT = format('Give its id: %s.', array_to_string(ids, ' or '));
    END IF;
    RETURN ids[1];
END $$;

-- Creates the job, or sets on the owner's job of that name the options that are not NULL.
CREATE OR REPLACE FUNCTION pgtick.schedule(
{%- for o in job_options %}
    "{{ o.name }}" {{ o.type }}{{ ' DEFAULT NULL' if not loop.first }}{{ ',' if not loop.last }}
{%- endfor %}
) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp {{ by_index }} AS $$
#variable_conflict use_variable
DECLARE
    role regrole := quote_ident(coalesce(owner, current_user))::regrole;
    given jsonb := jsonb_strip_nulls(to_jsonb(options)) FROM (SELECT
        {{ job_options | map(attribute='name') | map('quoted') | join(', ') }}
    ) AS options;
    known bigint;
BEGIN
    IF name IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'a job needs a name';
    END IF;
    given := given || jsonb_build_object('owner', role, 'schedule', schedule);
    FOR try IN 1 .. 2 LOOP
        SELECT j.id INTO known FROM pgtick._my_job j WHERE j.name = name AND j.owner = role;
        IF FOUND THEN
            RETURN pgtick._save(given || jsonb_build_object('id', known));
        END IF;
        -- Not _save: deployments that schedule the same name at once must not fail.
        INSERT INTO pgtick._my_job ({{ job_options | map(attribute='name') | join(', ') }})
        SELECT {{ job_options | map(attribute='name') | map('prefixed', 'j.') | join(', ') }}
        FROM jsonb_populate_record(NULL::pgtick._my_job, {{ job_defaults | literal }} || given) AS j
        ON CONFLICT DO NOTHING RETURNING id INTO known;
        EXIT WHEN FOUND;
    END LOOP;
    RETURN known;
END $$;

CREATE OR REPLACE FUNCTION pgtick.unschedule(name text) RETURNS boolean
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp {{ by_index }} AS $$
DECLARE
    job bigint := pgtick._job_named(name);
BEGIN
    DELETE FROM pgtick._my_job WHERE id = job;
    RETURN FOUND;
END $$;

-- A SECURITY DEFINER function cannot tell who called it. So a request is an insert into this
-- view, where one trigger checks it as the caller and the next stores it as the schema's owner.
CREATE OR REPLACE VIEW pgtick._my_request AS
SELECT NULL::text AS kind, NULL::bigint AS job_id, NULL::bigint AS id,
       NULL::timestamptz AS from_time, NULL::timestamptz AS to_time, NULL::boolean AS rerun
WHERE false;
GRANT SELECT, INSERT ON pgtick._my_request TO PUBLIC;

CREATE OR REPLACE FUNCTION pgtick._check_request() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp {{ by_index }} AS $$
DECLARE
    job pgtick._my_job;
BEGIN
    IF NEW.kind = 'cancel' THEN
        SELECT job_id INTO NEW.job_id FROM pgtick.run
        WHERE id = NEW.id AND status IN ('queued', 'running');
        RETURN CASE WHEN FOUND THEN NEW END;
    END IF;
    SELECT * INTO job FROM pgtick._my_job WHERE id = NEW.job_id;
    IF NOT FOUND THEN
        RAISE undefined_object USING MESSAGE = format('job %s does not exist', NEW.job_id);
    END IF;
    IF NEW.kind = 'backfill' THEN
        IF job.schedule IS NULL THEN
            RAISE invalid_parameter_value USING
                MESSAGE = 'a job with no schedule has no due times to backfill';
        ELSIF (NEW.from_time BETWEEN '1900-01-01 00:00+00' AND least(NEW.to_time, clock_timestamp())
               AND isfinite(NEW.to_time)) IS NOT TRUE THEN
            RAISE invalid_parameter_value USING MESSAGE = format(
                'a backfill needs a range in the past, not from %s to %s', NEW.from_time, NEW.to_time);
        END IF;
    END IF;
    RETURN NEW;
END $$;
CREATE OR REPLACE TRIGGER a_check INSTEAD OF INSERT ON pgtick._my_request
FOR EACH ROW EXECUTE FUNCTION pgtick._check_request();

CREATE OR REPLACE FUNCTION pgtick._store_request() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp {{ by_index }} AS $$
DECLARE
    job pgtick._job := j FROM pgtick._job j WHERE id = NEW.job_id;
BEGIN
    IF NEW.kind = 'backfill' THEN
        INSERT INTO pgtick._backfill (job_id, owner, from_time, to_time, rerun)
        VALUES (job.id, job.owner, NEW.from_time, least(NEW.to_time, clock_timestamp()), NEW.rerun)
        RETURNING id INTO NEW.id;
    ELSIF NEW.kind IN ('start', 'cancel', 'wake') THEN
        IF NEW.kind = 'start' THEN
            NEW.id := pgtick._add_run(job, clock_timestamp(), 'manual',
                                      coalesce(NEW.from_time - clock_timestamp(), '0'));
        END IF;
        INSERT INTO pgtick._request (kind, job_id, run_id, message)
        VALUES (NEW.kind, NEW.job_id, NEW.id, format('cancelled by %s', session_user));
    END IF;
    NOTIFY pgtick;
    RETURN NEW;
END $$;
CREATE OR REPLACE TRIGGER b_store INSTEAD OF INSERT ON pgtick._my_request
FOR EACH ROW EXECUTE FUNCTION pgtick._store_request();

CREATE OR REPLACE FUNCTION pgtick.run_now(job_id bigint, delay interval DEFAULT '0') RETURNS bigint
LANGUAGE sql STRICT
BEGIN ATOMIC
    INSERT INTO pgtick._my_request (kind, job_id, from_time)
    VALUES ('start', job_id, clock_timestamp() + delay) RETURNING id;
END;

CREATE OR REPLACE FUNCTION pgtick.run_now(name text, delay interval DEFAULT '0') RETURNS bigint
LANGUAGE sql STRICT
RETURN pgtick.run_now(pgtick._job_named(name), delay);

-- False if there is no such run that is queued or running.
CREATE OR REPLACE FUNCTION pgtick.cancel(run_id bigint) RETURNS boolean
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO pgtick._my_request (kind, id) VALUES ('cancel', run_id);
    RETURN FOUND;
END $$;

-- Ends the pause of a batch loop or an @after job.
CREATE OR REPLACE FUNCTION pgtick.wake(job_id bigint) RETURNS void
LANGUAGE sql STRICT
BEGIN ATOMIC
    INSERT INTO pgtick._my_request (kind, job_id) VALUES ('wake', job_id);
END;

CREATE OR REPLACE FUNCTION pgtick.backfill(
    job_id bigint, "from" timestamptz, "to" timestamptz, rerun boolean DEFAULT false
) RETURNS bigint
LANGUAGE sql STRICT
BEGIN ATOMIC
    INSERT INTO pgtick._my_request (kind, job_id, from_time, to_time, rerun)
    VALUES ('backfill', job_id, "from", "to", rerun) RETURNING id;
END;

CREATE OR REPLACE FUNCTION pgtick.backfill(
    name text, "from" timestamptz, "to" timestamptz, rerun boolean DEFAULT false
) RETURNS bigint
LANGUAGE sql STRICT
RETURN pgtick.backfill(pgtick._job_named(name), "from", "to", rerun);

-- For CREATE TRIGGER ... EXECUTE FUNCTION pgtick.run_on_change('job name'). Any writer may set it
-- off, so the right to start the job is the table owner's. It sends no NOTIFY, which would make
-- writers queue for a cluster-wide lock at commit: nodes find the request when they next look.
CREATE OR REPLACE FUNCTION pgtick.run_on_change() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    mark text := format('%s %s;', TG_RELID, TG_NAME);
    marks text := coalesce(current_setting('pgtick.requested', true), '');
BEGIN
    IF strpos(marks, ';' || mark) = 0 THEN  -- once a transaction is enough
        INSERT INTO pgtick._request (kind, job_id)
        SELECT 'trigger', j.id FROM pgtick._job j, pg_class t
        WHERE j.name = TG_ARGV[0] AND t.oid = TG_RELID AND (
            pg_has_role(t.relowner, j.owner, 'MEMBER')
            OR has_table_privilege(t.relowner, 'pgtick._job'::regclass, 'TRIGGER'))
        ORDER BY j.owner <> t.relowner, j.id LIMIT 1;
        IF NOT FOUND THEN
            RAISE WARNING 'pgtick: trigger "%" names job "%", but the owner of % has no such job',
                TG_NAME, TG_ARGV[0], TG_RELID::regclass;
        END IF;
        marks := set_config('pgtick.requested', marks || ';' || mark, true);
    END IF;
    RETURN coalesce(NEW, OLD);
END $$;

-- Says that this restored or cloned database is now the real one.
CREATE OR REPLACE FUNCTION pgtick.confirm_copy() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgtick._require_admin('confirm a copy');
    INSERT INTO pgtick._request (kind, message) VALUES ('confirm', pgtick._whereabouts());
    NOTIFY pgtick;
END $$;
