-- Tells pruning and alert_after which jobs to look at, so that idle jobs cost them nothing.

CREATE OR REPLACE FUNCTION pgtick._note_runs() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO pgtick._news (jobs, successes)
    SELECT array_agg(job_id), array_agg(CASE WHEN status = 'succeeded' THEN finished_at END)
    FROM added HAVING count(*) > 0;
    RETURN NULL;
END $$;
CREATE OR REPLACE TRIGGER note_runs AFTER INSERT ON pgtick._history
REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION pgtick._note_runs();

CREATE OR REPLACE FUNCTION pgtick._note_rules() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF TG_TABLE_NAME = '_job' THEN
        INSERT INTO pgtick._news (jobs) VALUES (ARRAY[coalesce(NEW.id, OLD.id)]);
    ELSE
        INSERT INTO pgtick._news (jobs) SELECT array_agg(id)
        FROM (SELECT id FROM pgtick._job UNION SELECT job_id FROM pgtick._pruning) AS jobs
        GROUP BY id / 1000;
    END IF;
    RETURN NULL;
END $$;
CREATE OR REPLACE TRIGGER note_first_rules AFTER INSERT ON pgtick._job FOR EACH ROW
WHEN (num_nonnulls(NEW.keep_for, NEW.keep_runs, NEW.alert_after) > 0)
EXECUTE FUNCTION pgtick._note_rules();
CREATE OR REPLACE TRIGGER note_new_rules AFTER UPDATE ON pgtick._job FOR EACH ROW
WHEN ((OLD.keep_for, OLD.keep_runs, OLD.alert_after)
      IS DISTINCT FROM (NEW.keep_for, NEW.keep_runs, NEW.alert_after))
EXECUTE FUNCTION pgtick._note_rules();
CREATE OR REPLACE TRIGGER note_no_rules AFTER DELETE ON pgtick._job FOR EACH ROW
EXECUTE FUNCTION pgtick._note_rules();
CREATE OR REPLACE TRIGGER note_new_rules AFTER UPDATE ON pgtick._installation FOR EACH ROW
WHEN ((OLD.keep_for, OLD.keep_last) IS DISTINCT FROM (NEW.keep_for, NEW.keep_last))
EXECUTE FUNCTION pgtick._note_rules();

-- Empties a part of the inbox. True if there is more.
CREATE OR REPLACE FUNCTION pgtick._read_news(most integer) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    keep_last integer := keep_last FROM pgtick._installation;
    item record;
    ids bigint[] := '{}';
    size bigint := 0;
BEGIN
    FOR item IN SELECT id, cardinality(jobs) AS jobs FROM pgtick._news ORDER BY id LOOP
        ids := ids || item.id;
        size := size + item.jobs;
        EXIT WHEN size >= most;
    END LOOP;
    IF size = 0 THEN
        RETURN false;
    END IF;

    WITH taken AS (
        DELETE FROM pgtick._news WHERE id = ANY (ids) RETURNING jobs, successes
    ), told AS (
        SELECT n.*, j.keep_runs, j.alert_after
        FROM (
            SELECT job_id, bool_or(successes IS NULL) AS changed, max(success) AS succeeded_at
            FROM taken, unnest(jobs, successes) AS listed (job_id, success) GROUP BY job_id
        ) AS n
        LEFT JOIN pgtick._job j ON j.id = n.job_id
    ), watched AS (
        INSERT INTO pgtick._deadline AS d
        SELECT job_id, CASE WHEN changed THEN now() ELSE succeeded_at + alert_after END,
               greatest(succeeded_at, CASE WHEN changed THEN (
            SELECT finished_at FROM pgtick._history
            WHERE job_id BETWEEN told.job_id AND told.job_id AND status = 'succeeded'
            ORDER BY job_id DESC, id DESC LIMIT 1) END)
        FROM told WHERE alert_after IS NOT NULL AND (changed OR succeeded_at IS NOT NULL)
        ON CONFLICT (job_id) DO UPDATE
        SET due_at = least(d.due_at, excluded.due_at),
            succeeded_at = greatest(d.succeeded_at, excluded.succeeded_at)
    )
    -- A look counts the runs that are kept, so the more those are, the longer new ones gather.
    INSERT INTO pgtick._pruning AS p (job_id, due_at)
    SELECT job_id, now() + CASE WHEN changed THEN interval '0' ELSE
               least(coalesce(keep_runs, keep_last) * interval '50 milliseconds', '1 hour') END
    FROM told
    WHERE changed OR keep_runs IS NOT NULL
       OR (SELECT true FROM pgtick._pruning WHERE job_id = told.job_id) IS NULL
    ON CONFLICT (job_id) DO UPDATE SET due_at = excluded.due_at, cap_from = NULL, last_from = NULL
    WHERE excluded.due_at < p.due_at OR excluded.due_at = now();
    RETURN size >= most;
END $$;
