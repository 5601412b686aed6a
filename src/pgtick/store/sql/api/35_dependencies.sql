-- Keeps _dependency equal to the names in job.depends_on, and free of cycles.

CREATE OR REPLACE FUNCTION pgtick._link_dependencies() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp {{ by_index }} AS $$
DECLARE
    wanted text;
    parent bigint;
    parents bigint[] := '{}';
    added bigint[];
BEGIN
    -- Two transactions could otherwise each add half of a cycle. Nodes only read this table.
    LOCK pgtick._dependency IN SHARE ROW EXCLUSIVE MODE;
    FOREACH wanted IN ARRAY coalesce(NEW.depends_on, '{}') LOOP
        SELECT id INTO parent FROM pgtick._job WHERE name = wanted AND owner = NEW.owner;
        IF NOT FOUND THEN
            RAISE foreign_key_violation USING MESSAGE = format(
                'depends_on names "%s", but role "%s" has no such job', wanted, NEW.owner_name);
        END IF;
        parents := parents || parent;
    END LOOP;
    DELETE FROM pgtick._dependency WHERE job_id = NEW.id AND parent_id <> ALL (parents);
    WITH link AS (
        INSERT INTO pgtick._dependency (parent_id, job_id) SELECT unnest(parents), NEW.id
        ON CONFLICT DO NOTHING RETURNING parent_id
    ) SELECT array_agg(parent_id) INTO added FROM link;

    -- Only a new link to a job that itself waits can close a cycle. So a long chain needs no long
    -- walk, from whichever end it is built.
    IF EXISTS (SELECT FROM pgtick._dependency WHERE job_id = ANY (added)) THEN
        WITH RECURSIVE below (id) AS (
            SELECT NEW.id
            UNION
            SELECT unnest(ARRAY(SELECT job_id FROM pgtick._dependency WHERE parent_id = below.id))
            FROM below
        ) SELECT NEW.depends_on[array_position(parents, id)] INTO wanted
        FROM below WHERE id = ANY (added) LIMIT 1;
        IF FOUND THEN
            RAISE check_violation USING MESSAGE = format(
                'depends_on would make a cycle: "%s" already waits for "%s"', wanted, NEW.name);
        END IF;
    END IF;
    RETURN NULL;
END $$;
CREATE OR REPLACE TRIGGER link_new AFTER INSERT ON pgtick._job
FOR EACH ROW WHEN (NEW.depends_on IS NOT NULL) EXECUTE FUNCTION pgtick._link_dependencies();
CREATE OR REPLACE TRIGGER link_changed AFTER UPDATE ON pgtick._job
FOR EACH ROW WHEN (
    NEW.depends_on IS DISTINCT FROM OLD.depends_on
    OR NEW.depends_on IS NOT NULL AND NEW.owner <> OLD.owner
) EXECUTE FUNCTION pgtick._link_dependencies();

-- A rename carries over to the jobs that wait for this one. It cannot leave them behind.
CREATE OR REPLACE FUNCTION pgtick._keep_dependents() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp {{ by_index }} AS $$
DECLARE
    child pgtick._job;
BEGIN
    FOR child IN
        SELECT * FROM pgtick._job
        WHERE id = ANY (ARRAY(SELECT job_id FROM pgtick._dependency WHERE parent_id = OLD.id))
    LOOP
        IF NEW.name IS NULL OR NEW.owner <> child.owner THEN
            RAISE dependent_objects_still_exist USING
                MESSAGE = format('job "%s" depends on "%s"', coalesce(child.name, child.id::text), OLD.name),
                HINT = 'Remove that job, or change its depends_on, first.';
        END IF;
        UPDATE pgtick._job SET depends_on = array_replace(depends_on, OLD.name, NEW.name)
        WHERE id = child.id;
    END LOOP;
    RETURN NULL;
END $$;
CREATE OR REPLACE TRIGGER keep_dependents_of_removed AFTER DELETE ON pgtick._job
FOR EACH ROW EXECUTE FUNCTION pgtick._keep_dependents();
CREATE OR REPLACE TRIGGER keep_dependents_of_renamed AFTER UPDATE ON pgtick._job
FOR EACH ROW WHEN (NEW.name IS DISTINCT FROM OLD.name OR NEW.owner <> OLD.owner)
EXECUTE FUNCTION pgtick._keep_dependents();
