-- pg_timetable's spellings of a chain and a task. A view takes writes and ON CONFLICT only on
-- plain columns. api/45_spellings.sql keeps them equal to the model's own.

ALTER TABLE pgtick._job
    ADD timetable_name text CONSTRAINT chain_chain_name_key UNIQUE,
    ADD timetable_run_at text,
    ADD timetable_max_instances integer,
    ADD timetable_timeout integer;

ALTER TABLE pgtick._step
    ADD timetable_kind text,
    ADD timetable_run_as text,
    ADD timetable_timeout integer,
    ADD timetable_order_ids integer[];  -- of the elements of `parameters`, in task_parameter
