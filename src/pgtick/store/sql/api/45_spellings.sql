-- Keeps the timetable_* columns and the model's equal: whichever side a write changes, the other
-- follows. It is here and not in the dialect, which may be added to a database later.

-- 0 leaves it to the node's default. A negative number means no limit.
CREATE OR REPLACE FUNCTION pgtick._timeout_from_ms(ms integer) RETURNS interval
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN ms < 0 THEN interval '100 years' WHEN ms > 0 THEN ms * interval '1 ms' END;

CREATE OR REPLACE FUNCTION pgtick._timeout_to_ms(timeout interval) RETURNS integer
LANGUAGE sql IMMUTABLE
RETURN CASE WHEN timeout IS NULL THEN 0 WHEN timeout >= '100 years' THEN -1
            ELSE least(greatest(extract(epoch FROM timeout) * 1000, 0), 2147483647)::integer END;

-- The session's TimeZone. SET TIME ZONE 2 gives <+02>-02, whose IANA name is Etc/GMT-2.
CREATE OR REPLACE FUNCTION pgtick._session_zone() RETURNS text
LANGUAGE sql STABLE
RETURN regexp_replace(current_setting('TimeZone'),
                      '^(?:<[^>]*>|UTC|GMT)([+-])0?([0-9]+)(?::00)?$', 'Etc/GMT\1\2', 'i');

CREATE OR REPLACE FUNCTION pgtick._spell_chain() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp {{ by_index }} AS $$
DECLARE
    -- Only timetable.chain fills these in an insert: one is required, the other has a default.
    by_dialect boolean := TG_OP = 'INSERT'
        AND num_nonnulls(NEW.timetable_name, NEW.timetable_timeout) > 0;
    was_no_chain boolean := OLD.timetable_name IS NULL;
BEGIN
    IF NEW.command IS NOT NULL THEN
        NEW.timetable_name := NULL;
        NEW.timetable_run_at := NULL;
        NEW.timetable_max_instances := NULL;
        NEW.timetable_timeout := NULL;
        RETURN NEW;
    END IF;
    IF by_dialect THEN
        NEW.day_rule := 'both';
        NEW.timezone := coalesce(NEW.timezone, pgtick._session_zone());
    END IF;

    IF by_dialect OR NEW.timetable_name IS DISTINCT FROM OLD.timetable_name THEN
        IF NEW.timetable_name IS NULL THEN
            RAISE not_null_violation USING MESSAGE = 'a chain needs a chain_name';
        ELSIF pgtick._chain_named(NEW.timetable_name) IS DISTINCT FROM
            (SELECT id FROM pgtick._my_job WHERE timetable_name = NEW.timetable_name)
        THEN  -- before ON CONFLICT can reach that row
            RAISE unique_violation USING MESSAGE = format(
                'another role has a chain named "%s"', NEW.timetable_name);
        END IF;
        NEW.name := NEW.timetable_name;
    ELSIF was_no_chain OR NEW.name IS DISTINCT FROM OLD.name THEN
        -- A job's name is unique only for its owner, and optional. A chain's is neither.
        NEW.timetable_name := CASE
            WHEN NEW.name IS NULL OR pgtick._chain_named(NEW.name) <> NEW.id
            THEN concat_ws(' ', NEW.name, '#' || NEW.id) ELSE NEW.name END;
    END IF;

    IF by_dialect OR NEW.timetable_run_at IS DISTINCT FROM OLD.timetable_run_at THEN
        NEW.schedule := nullif(coalesce(NEW.timetable_run_at, '* * * * *'), '@manual');
    ELSIF was_no_chain OR NEW.schedule IS DISTINCT FROM OLD.schedule THEN
        NEW.timetable_run_at := coalesce(NEW.schedule, '@manual');
    END IF;

    IF by_dialect OR NEW.timetable_max_instances IS DISTINCT FROM OLD.timetable_max_instances THEN
        NEW.overlap := 'allow';
        NEW.max_parallel := least(coalesce(NEW.timetable_max_instances, 16), 10000);
    ELSIF was_no_chain
        OR (NEW.overlap, NEW.max_parallel) IS DISTINCT FROM (OLD.overlap, OLD.max_parallel)
    THEN
        NEW.timetable_max_instances := CASE NEW.overlap WHEN 'allow' THEN NEW.max_parallel ELSE 1 END;
    END IF;

    IF NEW.timetable_timeout IS DISTINCT FROM OLD.timetable_timeout THEN
        NEW.timeout := pgtick._timeout_from_ms(NEW.timetable_timeout);
    END IF;
    NEW.timetable_timeout := pgtick._timeout_to_ms(NEW.timeout);
    RETURN NEW;
END $$;
-- Triggers fire by name, and check_values must see the result.
CREATE OR REPLACE TRIGGER a_spell BEFORE INSERT OR UPDATE ON pgtick._job
FOR EACH ROW WHEN (NEW.command IS NULL OR NEW.timetable_timeout IS NOT NULL)
EXECUTE FUNCTION pgtick._spell_chain();

CREATE OR REPLACE FUNCTION pgtick._chain_named(chain_name text) RETURNS bigint
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
{{ by_index }} AS $$
BEGIN
    RETURN (SELECT id FROM pgtick._job WHERE timetable_name = chain_name);
END $$;

CREATE OR REPLACE FUNCTION pgtick._spell_task() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    role text := btrim(NEW.timetable_run_as);
BEGIN
    IF NEW.timetable_kind IS DISTINCT FROM OLD.timetable_kind THEN
        NEW.kind := lower(NEW.timetable_kind COLLATE "C");
    END IF;
    NEW.timetable_kind := upper(NEW.kind COLLATE "C");

    IF NEW.timetable_run_as IS DISTINCT FROM OLD.timetable_run_as THEN
        -- It is read as SQL reads a name. What is no such name is taken as it stands.
        NEW.run_as := CASE WHEN role ~ '^([[:alpha:]_][[:alnum:]_$]*|"([^"]|"")+")$'
                           THEN (parse_ident(role))[1] ELSE nullif(role, '') END;
    ELSIF NEW.run_as IS DISTINCT FROM OLD.run_as THEN
        NEW.timetable_run_as := quote_ident(NEW.run_as);
    END IF;

    IF NEW.timetable_timeout IS DISTINCT FROM OLD.timetable_timeout THEN
        NEW.timeout := pgtick._timeout_from_ms(NEW.timetable_timeout);
    END IF;
    NEW.timetable_timeout := pgtick._timeout_to_ms(NEW.timeout);

    IF jsonb_path_query_first(NEW.parameters, '$.size()')
        IS DISTINCT FROM to_jsonb(cardinality(NEW.timetable_order_ids))
    THEN
        NEW.timetable_order_ids := NULL;  -- the elements are then numbered from 1
    END IF;
    RETURN NEW;
END $$;
CREATE OR REPLACE TRIGGER a_spell BEFORE INSERT OR UPDATE ON pgtick._step
FOR EACH ROW EXECUTE FUNCTION pgtick._spell_task();
