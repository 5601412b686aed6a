-- pg_timetable's functions that make, change and start chains.

CREATE OR REPLACE FUNCTION timetable.add_job(
    job_name text, job_schedule timetable.cron, job_command text, job_parameters jsonb DEFAULT NULL,
    job_kind timetable.command_kind DEFAULT 'SQL', job_client_name text DEFAULT NULL,
    job_max_instances integer DEFAULT NULL, job_live boolean DEFAULT true,
    job_self_destruct boolean DEFAULT false, job_ignore_errors boolean DEFAULT true,
    job_exclusive boolean DEFAULT false, job_on_error text DEFAULT NULL
) RETURNS bigint LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp {{ by_index }} AS $$
DECLARE
    chain bigint;
    task bigint;
BEGIN
    INSERT INTO timetable.chain (
        chain_name, run_at, max_instances, live, self_destruct, exclusive_execution, client_name,
        on_error)
    VALUES (job_name, job_schedule, job_max_instances, job_live IS TRUE, job_self_destruct IS TRUE,
            job_exclusive IS TRUE, job_client_name, job_on_error)
    RETURNING chain_id INTO chain;
    INSERT INTO timetable.task (chain_id, task_order, kind, command, ignore_error, autonomous)
    VALUES (chain, 10, job_kind, job_command, job_ignore_errors, true) RETURNING task_id INTO task;
    INSERT INTO timetable.parameter VALUES (task, 1, job_parameters);
    RETURN chain;
END $$;

CREATE OR REPLACE FUNCTION timetable.add_task(
    kind timetable.command_kind, command text, parent_id bigint, order_delta float8 DEFAULT 10
) RETURNS bigint LANGUAGE sql {{ by_index }} AS $$
    INSERT INTO timetable.task (chain_id, task_order, kind, command)
    SELECT chain_id, task_order + order_delta, $1, $2 FROM timetable.task WHERE task_id = parent_id
    RETURNING task_id
$$;
{% for function, change in [
    ('delete_job', 'DELETE FROM timetable.chain'),
    ('pause_job', 'UPDATE timetable.chain SET live = false'),
    ('resume_job', 'UPDATE timetable.chain SET live = true'),
] %}
CREATE OR REPLACE FUNCTION timetable.{{ function }}(job_name text) RETURNS boolean
LANGUAGE plpgsql {{ by_index }} AS $$
BEGIN
    {{ change }} WHERE chain_name = job_name;
    RETURN FOUND;
END $$;
{% endfor %}
CREATE OR REPLACE FUNCTION timetable.delete_task(task_id bigint) RETURNS boolean
LANGUAGE plpgsql {{ by_index }} AS $$
BEGIN
    DELETE FROM timetable.task t WHERE t.task_id = $1;
    RETURN FOUND;
END $$;
{% for direction, side, nearest_first in [('up', '<', 'DESC'), ('down', '>', 'ASC')] %}
CREATE OR REPLACE FUNCTION timetable.move_task_{{ direction }}(task_id bigint) RETURNS boolean
LANGUAGE plpgsql {{ by_index }} AS $$
BEGIN
    UPDATE timetable.task t
    SET task_order = CASE t.task_id WHEN $1 THEN pair.new_order ELSE pair.old_order END
    FROM (
        SELECT other.task_id, other.task_order, moved.task_order
        FROM timetable.task moved JOIN timetable.task other USING (chain_id)
        WHERE moved.task_id = $1 AND other.task_order {{ side }} moved.task_order
        ORDER BY other.task_order {{ nearest_first }}, other.task_id {{ nearest_first }} LIMIT 1
    ) AS pair (neighbour, new_order, old_order)
    WHERE t.task_id IN ($1, pair.neighbour);
    RETURN FOUND;
END $$;
{% endfor %}
-- These two give the reason if they do nothing. The REST routes call them too.
CREATE OR REPLACE FUNCTION timetable._start(id bigint, worker_name text, delay interval)
RETURNS text LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp {{ by_index }} AS $$
DECLARE
    chain timetable.chain := c FROM timetable.chain c WHERE chain_id = id;
BEGIN
    IF chain.chain_id IS NULL THEN
        RETURN format('chain %s does not exist', id);
    ELSIF chain.client_name <> worker_name THEN
        RETURN format('chain %s runs only on "%s"', id, chain.client_name);
    ELSIF chain.max_instances = 0 THEN
        RETURN format('chain %s has max_instances 0', id);
    END IF;
    PERFORM pgtick.run_now(id, coalesce(delay, '0'));
    RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION timetable._stop(chain_id bigint) RETURNS text
LANGUAGE sql
BEGIN ATOMIC
    SELECT CASE WHEN count(pgtick.cancel(id)) = 0 THEN format('chain %s is not running', chain_id) END
    FROM pgtick.run
    WHERE job_id = chain_id AND status IN ('queued', 'running') AND scheduled_at <= clock_timestamp();
END;

CREATE OR REPLACE FUNCTION timetable.notify_chain_start(
    chain_id bigint, worker_name text, start_delay interval DEFAULT NULL
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    refusal text := timetable._start(chain_id, worker_name, start_delay);
BEGIN
    IF refusal IS NOT NULL THEN
        RAISE WARNING 'nothing was started: %', refusal;
    END IF;
END $$;

-- Any node may have the run, so the worker's name does not narrow it down.
CREATE OR REPLACE FUNCTION timetable.notify_chain_stop(chain_id bigint, worker_name text)
RETURNS void LANGUAGE sql
BEGIN ATOMIC
    SELECT timetable._stop(chain_id);
END;
