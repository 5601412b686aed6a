-- Keeps _dependency equal to the names in job.depends_on, and free of cycles.

CREATE OR REPLACE FUNCTION pgtick._link_dependencies() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wanted text;
    parent bigint;
BEGIN
    -- Two transactions could otherwise each add half of a cycle. Nodes only read this table.
    LOCK pgtick._dependency IN SHARE ROW EXCLUSIVE MODE;
    DELETE FROM pgtick._dependency WHERE job_id = NEW.id;
    FOREACH wanted IN ARRAY coalesce(NEW.depends_on, '{}') LOOP
        SELECT id INTO parent FROM pgtick._job WHERE name = wanted AND owner = NEW.owner;
        IF NOT FOUND THEN
            RAISE foreign_key_violation USING MESSAGE = format(
                'depends_on names "%s", but role "%s" has no such job', wanted, NEW.owner_name);
        END IF;
        IF EXISTS (
            WITH RECURSIVE below (id) AS (
                SELECT NEW.id
                UNION SELECT d.job_id FROM below JOIN pgtick._dependency d ON d.parent_id = below.id
            ) SELECT FROM below WHERE id = parent
        ) THEN
            RAISE check_violation USING MESSAGE = format(
                'depends_on would make a cycle: "%s" already waits for "%s"', wanted, NEW.name);
        END IF;
        INSERT INTO pgtick._dependency (parent_id, job_id) VALUES (parent, NEW.id)
        ON CONFLICT DO NOTHING;
    END LOOP;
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
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    child pgtick._job;
BEGIN
    FOR child IN
        SELECT j.* FROM pgtick._dependency d JOIN pgtick._job j ON j.id = d.job_id
        WHERE d.parent_id = OLD.id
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
