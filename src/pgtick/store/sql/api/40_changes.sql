-- Whole definitions as JSON: reading one, saving one, the record of changes, and undo.

-- A job's columns, with "steps"; each step has its "more_parameters", if any.
CREATE OR REPLACE FUNCTION pgtick._definition(job anyelement) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp {{ by_index }}
SET TimeZone = 'UTC' SET IntervalStyle = postgres  -- so that any two sessions' copies compare
AS $$
DECLARE
    derived constant text[] := '{since, needs, lane, owner_name, job_id, parked_by,
        timetable_name, timetable_run_at, timetable_max_instances, timetable_timeout,
        timetable_kind, timetable_run_as, timetable_order_ids}';
BEGIN
    RETURN to_jsonb(job) - derived || jsonb_build_object('steps', (
        SELECT coalesce(jsonb_agg(
            to_jsonb(s) - derived || jsonb_build_object('more_parameters', (
                SELECT jsonb_agg(to_jsonb(p) - 'step_id' ORDER BY p.position)
                FROM pgtick._my_parameter p WHERE p.step_id = s.id
            )) ORDER BY s.position, s.id), '[]')
        FROM pgtick._my_step s WHERE s.job_id = job.id
    ));
END $$;

CREATE OR REPLACE FUNCTION pgtick._save_steps(job bigint, steps jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp {{ by_index }} AS $$
DECLARE
    old_ids bigint[] := ARRAY(
        SELECT id FROM pgtick._my_step WHERE job_id = job ORDER BY position, id);
    saved pgtick._my_step[];
BEGIN
    -- A run's progress names steps by id, so a step keeps its id: the given one, else its place's.
    IF jsonb_path_exists(steps, '$[*].id') THEN
        old_ids := NULL;
    END IF;
    DELETE FROM pgtick._my_step WHERE job_id = job;
    saved := ARRAY(
        SELECT jsonb_populate_record(
            NULL::pgtick._my_step, {{ step_defaults | literal }} || given || jsonb_build_object(
                'job_id', job,
                'id', coalesce((given ->> 'id')::bigint, old_ids[number], pgtick._new_id('step'))))
        FROM jsonb_array_elements(steps) WITH ORDINALITY AS listed (given, number));
    INSERT INTO pgtick._my_step SELECT * FROM unnest(saved);
    INSERT INTO pgtick._my_parameter
    SELECT step.id, more.position, more.value
    FROM ROWS FROM (unnest(saved), jsonb_array_elements(steps)) AS step,
         jsonb_to_recordset(nullif(step.value -> 'more_parameters', 'null'))
             AS more (position integer, value jsonb);
END $$;

CREATE OR REPLACE FUNCTION pgtick._new_id(kind text) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE kind WHEN 'job' THEN nextval('pgtick._job_id_seq')
                     WHEN 'step' THEN nextval('pgtick._step_id_seq') END;
END $$;

-- Sets the keys that are given, on the job with that "id" if there is one, else on a new job.
CREATE OR REPLACE FUNCTION pgtick._save(definition jsonb) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp {{ by_index }} AS $$
DECLARE
    job pgtick._my_job;
BEGIN
    SELECT * INTO job FROM pgtick._my_job WHERE id = (definition ->> 'id')::bigint FOR NO KEY UPDATE;
    IF FOUND THEN
        job := jsonb_populate_record(job, definition);
        EXECUTE (
            SELECT format('UPDATE pgtick._my_job SET id = id%s WHERE id = $1.id',
                          string_agg(format(', %1$I = $1.%1$I', attname), ''))
            FROM pg_attribute
            WHERE attrelid = 'pgtick._my_job'::regclass AND attname <> 'id' AND definition ? attname
        ) USING job;
    ELSE
        job := jsonb_populate_record(job, {{ job_defaults | literal }} || definition);
        job.id := coalesce(job.id, pgtick._new_id('job'));
        INSERT INTO pgtick._my_job SELECT job.*;
    END IF;
    IF definition ? 'steps' AND (job.needs IS NOT NULL OR definition -> 'steps' <> '[]') THEN
        PERFORM pgtick._save_steps(job.id, definition -> 'steps');
    END IF;
    RETURN job.id;
END $$;

-- The first change to a job in a transaction keeps what the job was, and tells the nodes.
CREATE OR REPLACE FUNCTION pgtick._note_change() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp {{ by_index }} AS $$
DECLARE
    job pgtick._job;
    changed bigint;
    jobs bigint[];
    created boolean := TG_TABLE_NAME = '_job' AND TG_OP = 'INSERT';
BEGIN
    IF TG_TABLE_NAME = '_job' THEN
        job := coalesce(OLD, NEW);
        jobs := ARRAY[job.id];
    ELSIF TG_TABLE_NAME = '_step' THEN
        jobs := array_remove(ARRAY[OLD.job_id, nullif(NEW.job_id, OLD.job_id)], NULL);
    ELSE
        jobs := ARRAY(SELECT job_id FROM pgtick._step WHERE id IN (OLD.step_id, NEW.step_id));
    END IF;
    FOREACH changed IN ARRAY jobs LOOP
        IF NOT created THEN
            CONTINUE WHEN (
                SELECT xid = pg_current_xact_id() AND changed_at = now()
                FROM pgtick._change WHERE job_id BETWEEN changed AND changed  -- see _duration
                ORDER BY job_id DESC, id DESC LIMIT 1);
        ELSIF job.id > coalesce(pg_sequence_last_value('pgtick._job_id_seq'), 0) THEN
            PERFORM setval('pgtick._job_id_seq', job.id);  -- it brought its own id
        END IF;
        IF TG_TABLE_NAME <> '_job' THEN
            SELECT * INTO job FROM pgtick._job WHERE id = changed;
            CONTINUE WHEN NOT FOUND;
        END IF;
        WITH noted AS (
            INSERT INTO pgtick._change (job_id, owner, changed_by, before)
            VALUES (job.id, job.owner, coalesce(nullif(current_setting('role'), 'none'), session_user),
                    CASE WHEN NOT created THEN pgtick._definition(job) END)
        ) INSERT INTO pgtick._replan (job_id) VALUES (job.id);
        NOTIFY pgtick;
    END LOOP;
    RETURN coalesce(NEW, OLD);
END $$;
CREATE OR REPLACE TRIGGER note_created AFTER INSERT ON pgtick._job
FOR EACH ROW EXECUTE FUNCTION pgtick._note_change();
CREATE OR REPLACE TRIGGER note_edited AFTER UPDATE ON pgtick._job
FOR EACH ROW WHEN (OLD.* IS DISTINCT FROM NEW.*) EXECUTE FUNCTION pgtick._note_change();
CREATE OR REPLACE TRIGGER note_removed BEFORE DELETE ON pgtick._job
FOR EACH ROW EXECUTE FUNCTION pgtick._note_change();
CREATE OR REPLACE TRIGGER note_edited BEFORE INSERT OR UPDATE OR DELETE ON pgtick._step
FOR EACH ROW EXECUTE FUNCTION pgtick._note_change();
CREATE OR REPLACE TRIGGER note_edited BEFORE INSERT OR UPDATE OR DELETE ON pgtick._parameter
FOR EACH ROW EXECUTE FUNCTION pgtick._note_change();

CREATE OR REPLACE VIEW pgtick._my_change WITH (security_barrier) AS
SELECT id, job_id, owner, changed_at, changed_by, before, (
    -- Once a job has passed to another owner, what it became is theirs to see.
    SELECT definition FROM (
        (SELECT 1, later.owner, later.before FROM pgtick._change later
         WHERE later.job_id = c.job_id AND later.id > c.id ORDER BY later.id LIMIT 1)
        UNION ALL
        SELECT 2, j.owner, pgtick._definition(j) FROM pgtick._job j WHERE j.id = c.job_id
        ORDER BY 1 LIMIT 1
    ) AS next (rank, owner, definition)
    WHERE pgtick._is_admin() OR next.owner = c.owner
) AS after
FROM pgtick._change c
WHERE pgtick._is_admin() OR owner = (SELECT pgtick._caller())
ORDER BY id DESC;  -- see pgtick.run
GRANT SELECT ON pgtick._my_change TO PUBLIC;

-- Only the options, and nothing from the places where a password can stand.
CREATE OR REPLACE FUNCTION pgtick._shown(definition jsonb) RETURNS jsonb
LANGUAGE sql IMMUTABLE STRICT
RETURN (
    SELECT jsonb_object_agg(key, value) FROM jsonb_each(definition)
    WHERE key IN ({{ job_options | map(attribute='name') | map('literal') | join(', ') }})
) || jsonb_build_object('steps', (
    SELECT coalesce(jsonb_agg((
        SELECT jsonb_object_agg(key, CASE
            WHEN value = 'null' THEN value
            WHEN key = 'connection' OR key LIKE '%parameters' AND step ->> 'kind' <> 'sql'
            THEN '"(hidden)"' ELSE value END)
        FROM jsonb_each(step)
        WHERE key IN ('more_parameters', {{ step_options | map(attribute='name') | map('literal') | join(', ') }})
    )), '[]') FROM jsonb_array_elements(definition -> 'steps') AS step
));

CREATE OR REPLACE VIEW pgtick.change AS
SELECT id, job_id, coalesce(after, before) ->> 'name' AS job_name, owner, changed_at, changed_by,
       CASE WHEN before IS NULL THEN 'created' WHEN after IS NULL THEN 'removed' ELSE 'edited' END
           AS action,
       pgtick._shown(before) AS before, pgtick._shown(after) AS after
FROM pgtick._my_change;
GRANT SELECT ON pgtick.change TO PUBLIC;

-- Takes back what that change did, and leaves later changes to other options alone.
CREATE OR REPLACE FUNCTION pgtick.undo(change_id bigint) RETURNS bigint
LANGUAGE plpgsql STRICT SET search_path = pg_catalog, pg_temp {{ by_index }} AS $$
DECLARE
    change pgtick._my_change;
BEGIN
    SELECT * INTO change FROM pgtick._my_change WHERE id = change_id;
    IF NOT FOUND THEN
        RAISE undefined_object USING MESSAGE = format('change %s does not exist', change_id);
    END IF;
    IF change.before IS NULL THEN
        DELETE FROM pgtick._my_job WHERE id = change.job_id;
        RETURN change.job_id;
    END IF;
    IF NOT EXISTS (SELECT FROM pgtick._my_job WHERE id = change.job_id) THEN
        RETURN pgtick._save(change.before);
    END IF;
    RETURN pgtick._save((
        SELECT jsonb_object_agg(key, value) FROM jsonb_each(change.before)
        WHERE key = 'id' OR value IS DISTINCT FROM change.after -> key
    ));
END $$;
