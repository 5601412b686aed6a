-- pg_timetable's types and the tables that people write. A chain is a job with no command.

DO $$
BEGIN
    IF to_regtype('timetable.command_kind') IS NULL THEN
        CREATE TYPE timetable.command_kind AS ENUM ('SQL', 'PROGRAM', 'BUILTIN');
        -- task.kind is text, since pgtick's tables must not depend on this schema.
        CREATE CAST (timetable.command_kind AS text) WITH INOUT AS IMPLICIT;
        CREATE CAST (text AS timetable.command_kind) WITH INOUT AS IMPLICIT;
        CREATE TYPE timetable.log_type AS ENUM ('DEBUG', 'NOTICE', 'INFO', 'ERROR', 'PANIC', 'USER');
        CREATE DOMAIN timetable.cron AS text
            CHECK (pgtick._check_schedule(nullif(VALUE, '@manual')) IS NOT NULL);
    END IF;
END $$;

-- Ids come from pgtick's own sequences. These only repeat them, for currval.
CREATE SEQUENCE IF NOT EXISTS timetable.chain_chain_id_seq;
CREATE SEQUENCE IF NOT EXISTS timetable.task_task_id_seq;
GRANT SELECT, UPDATE ON timetable.chain_chain_id_seq, timetable.task_task_id_seq TO PUBLIC;

CREATE OR REPLACE VIEW timetable.chain AS
SELECT id AS chain_id, timetable_name AS chain_name, timetable_run_at AS run_at,
       timetable_max_instances AS max_instances, timetable_timeout AS timeout, active AS live,
       remove_after_success AS self_destruct, exclusive AS exclusive_execution,
       node AS client_name, on_error
FROM pgtick._my_job WHERE timetable_name IS NOT NULL;
ALTER VIEW timetable.chain
    ALTER chain_id SET DEFAULT setval('timetable.chain_chain_id_seq', pgtick._new_id('job')),
    ALTER timeout SET DEFAULT 0,
    ALTER live SET DEFAULT false;

CREATE OR REPLACE VIEW timetable.task AS
SELECT id AS task_id, job_id AS chain_id, position AS task_order, name AS task_name,
       timetable_kind AS kind, command, timetable_run_as AS run_as,
       connection AS database_connection, ignore_error, autonomous, timetable_timeout AS timeout,
       active AS live
FROM pgtick._my_step s
WHERE NOT EXISTS (SELECT FROM pgtick._my_job j WHERE j.id = s.job_id AND j.command IS NOT NULL);
ALTER VIEW timetable.task
    ALTER task_id SET DEFAULT setval('timetable.task_task_id_seq', pgtick._new_id('step'));

CREATE OR REPLACE VIEW timetable.parameter AS
SELECT step_id AS task_id, position AS order_id, value FROM pgtick._my_parameter p
WHERE EXISTS (SELECT FROM timetable.task WHERE task_id = p.step_id);

-- One argument to a row: the elements of the step's own list of parameters.
CREATE OR REPLACE VIEW timetable.task_parameter AS
SELECT s.id AS task_id, coalesce(s.timetable_order_ids[a.number], a.number::integer) AS order_id,
       a.value
FROM pgtick._my_step s,
     jsonb_array_elements_text(CASE jsonb_typeof(s.parameters) WHEN 'array' THEN s.parameters END)
         WITH ORDINALITY AS a (value, number)
WHERE EXISTS (SELECT FROM timetable.task WHERE task_id = s.id);

CREATE OR REPLACE FUNCTION timetable._write_task_parameter() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp {{ by_index }} AS $$
DECLARE
    step pgtick._my_step;
BEGIN
    SELECT * INTO step FROM pgtick._my_step
    WHERE id = coalesce(OLD.task_id, NEW.task_id) FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RAISE foreign_key_violation USING MESSAGE = format('task %s does not exist', NEW.task_id);
    ELSIF TG_OP = 'DELETE' THEN
        NULL;
    ELSIF step.kind = 'builtin' OR jsonb_typeof(step.parameters) NOT IN ('array', 'null') THEN
        RAISE check_violation USING
            MESSAGE = format('task %s takes one JSON value, not arguments', step.id),
            HINT = 'Write it to timetable.parameter.';
    ELSIF (NEW.task_id = step.id AND NEW.order_id > 0) IS NOT TRUE THEN
        RAISE check_violation USING
            MESSAGE = 'order_id must be positive, and task_id cannot change';
    ELSIF NEW.order_id IS DISTINCT FROM OLD.order_id AND EXISTS (
        SELECT FROM timetable.task_parameter WHERE task_id = step.id AND order_id = NEW.order_id
    ) THEN
        RAISE unique_violation USING MESSAGE = format(
            'task %s already has an argument with order_id %s', step.id, NEW.order_id);
    END IF;
    UPDATE pgtick._my_step SET (parameters, timetable_order_ids) = (
        SELECT jsonb_agg(value ORDER BY order_id), array_agg(order_id ORDER BY order_id) FROM (
            SELECT order_id, value FROM timetable.task_parameter
            WHERE task_id = step.id AND order_id IS DISTINCT FROM OLD.order_id
            UNION ALL SELECT NEW.order_id, NEW.value WHERE TG_OP <> 'DELETE'
        ) AS arguments
    ) WHERE id = step.id;
    RETURN coalesce(NEW, OLD);
END $$;
CREATE OR REPLACE TRIGGER write INSTEAD OF INSERT OR UPDATE OR DELETE ON timetable.task_parameter
FOR EACH ROW EXECUTE FUNCTION timetable._write_task_parameter();

GRANT SELECT, INSERT, UPDATE, DELETE
ON timetable.chain, timetable.task, timetable.parameter, timetable.task_parameter TO PUBLIC;
