-- One call of a process, and the record that calls and errors leave.
{%- set log_rows = 10000 %}
{%- set error_rows = 1000 %}

-- The database's own tables and indexes. Listing them costs more than a short call, so a session
-- keeps the lists for a second, or until there is a relation with a higher oid.
CREATE OR REPLACE FUNCTION cron._relations(OUT tables oid[], OUT indexes oid[])
LANGUAGE plpgsql AS $$
DECLARE
    mark text := pg_catalog.concat(
        pg_catalog.date_trunc('second', pg_catalog.clock_timestamp()), pg_catalog.max(oid)
    ) FROM pg_catalog.pg_class;
BEGIN
    IF mark = pg_catalog.current_setting('pgtick.listed', true) THEN
        tables := pg_catalog.current_setting('pgtick.tables');
        indexes := pg_catalog.current_setting('pgtick.indexes');
        RETURN;
    END IF;
    SELECT coalesce(pg_catalog.array_agg(oid) FILTER (WHERE relkind <> 'i'), '{}'),
           coalesce(pg_catalog.array_agg(oid) FILTER (WHERE relkind = 'i'), '{}')
    INTO tables, indexes FROM pg_catalog.pg_class
    WHERE oid >= 16384 AND relkind IN ('r', 'm', 'i')  -- lower ones are the system's
      AND relnamespace NOT IN ('pgtick'::regnamespace, 'pg_toast'::regnamespace);
    PERFORM pg_catalog.set_config('pgtick.listed', mark, false),
            pg_catalog.set_config('pgtick.tables', tables::text, false),
            pg_catalog.set_config('pgtick.indexes', indexes::text, false);
END $$;

-- The counters of cron.Log, in its order, summed over these tables and indexes. They include
-- earlier transactions of the session, so only a difference of two readings means anything.
CREATE OR REPLACE FUNCTION cron._counts(tables oid[], indexes oid[]) RETURNS bigint[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    n bigint[] := '{0,0,0,0,0,0,0,0}';
    relation oid;
BEGIN
    FOREACH relation IN ARRAY tables LOOP
        CONTINUE WHEN 0 = pg_stat_get_xact_numscans(relation) + pg_stat_get_xact_tuples_fetched(relation)
            + pg_stat_get_xact_tuples_inserted(relation) + pg_stat_get_xact_tuples_updated(relation)
            + pg_stat_get_xact_tuples_deleted(relation);
        n := ARRAY[n[1] + pg_stat_get_xact_numscans(relation),
                   n[2] + pg_stat_get_xact_tuples_returned(relation),
                   n[3],
                   n[4] + pg_stat_get_xact_tuples_fetched(relation),
                   n[5] + pg_stat_get_xact_tuples_inserted(relation),
                   n[6] + pg_stat_get_xact_tuples_updated(relation),
                   n[7] + pg_stat_get_xact_tuples_deleted(relation),
                   n[8] + pg_stat_get_xact_tuples_hot_updated(relation)];
    END LOOP;
    FOREACH relation IN ARRAY indexes LOOP
        CONTINUE WHEN 0 = pg_stat_get_xact_numscans(relation);
        n[3] := n[3] + pg_stat_get_xact_numscans(relation);
        n[4] := n[4] + pg_stat_get_xact_tuples_fetched(relation);
    END LOOP;
    RETURN n;
END $$;

-- It cannot tell who called it, so it serves any session that could become the process's owner.
CREATE OR REPLACE FUNCTION cron._record(
    process integer, is_done boolean, started timestamptz, finished timestamptz,
    before bigint[], after bigint[]
) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    number bigint;
BEGIN
    UPDATE pgtick._cronjob_tally
    SET calls = calls + 1, done = is_done, previous_started_at = last_started_at,
        first_started_at = coalesce(first_started_at, started), last_started_at = started,
        first_finished_at = coalesce(first_finished_at, finished), last_finished_at = finished
    WHERE process_id = process AND pg_has_role(session_user, owner, 'MEMBER')
    RETURNING calls INTO number;
    IF FOUND AND after IS NOT NULL THEN
        INSERT INTO pgtick._cronjob_log
        VALUES (process, number % {{ log_rows }}, DEFAULT, is_done, pg_backend_pid(), now(), started,
                finished, before, after)
        ON CONFLICT (process_id, slot) DO UPDATE
        SET id = excluded.id, done = excluded.done, pid = excluded.pid, began_at = excluded.began_at,
            started_at = excluded.started_at, finished_at = excluded.finished_at,
            counts_before = excluded.counts_before, counts_after = excluded.counts_after;
    END IF;
END $$;

-- A node learns a moment later that a job was paused, and cannot know that its window has closed
-- while a call waited for its turn. So each call looks for itself.
CREATE OR REPLACE VIEW pgtick._my_cronjob_call WITH (security_barrier) AS
SELECT p.id, c.function, c.statement, c.concurrent, c.logtableaccess,
       NOT j.active OR j.ends_at < clock_timestamp() OR (
           coalesce(j.window_start, j.window_end) IS NOT NULL
           AND (coalesce(j.window_end, '00:00') - (now() AT TIME ZONE j.timezone)::time::interval)::interval
               < clock_timestamp() - now()) AS must_stop
FROM pgtick._cronjob_process p
JOIN pgtick._cronjob c ON c.id = p.cronjob_id
JOIN pgtick._job j ON j.id = p.job_id
WHERE pg_get_userbyid(c.owner) = current_user;
GRANT SELECT ON pgtick._my_cronjob_call TO PUBLIC;

-- The command of a process's job. It sets no search path, which the function would inherit.
CREATE OR REPLACE FUNCTION cron._call(process integer) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    job record;
    relations record;
    before bigint[];
    after bigint[];
    started timestamptz;
    finished timestamptz;
    result text;
    ignored text;
BEGIN
    FOR look IN 1 .. 2 LOOP  -- again after waiting for its turn
        SELECT * INTO job FROM pgtick._my_cronjob_call WHERE id = process;
        IF NOT FOUND THEN
            RAISE no_data_found USING
                MESSAGE = pg_catalog.format('role "%s" has no process %s', current_user, process);
        END IF;
        EXIT WHEN job.concurrent OR look = 2;
        PERFORM pg_catalog.pg_advisory_xact_lock(cron._function(job.function)::oid::integer, 0);
    END LOOP;
    IF job.must_stop THEN
        PERFORM FROM pgtick.run WHERE origin <> 'manual'
            AND id = nullif(pg_catalog.current_setting('pgtick.run_id', true), '')::bigint;
        IF FOUND THEN
            RETURN 'LATER';
        END IF;
    END IF;
    IF job.logtableaccess THEN
        relations := cron._relations();
        before := cron._counts(relations.tables, relations.indexes);
    END IF;
    started := pg_catalog.clock_timestamp();
    EXECUTE job.statement INTO result USING process;
    IF (result IN ('AGAIN', 'DONE')) IS NOT TRUE THEN
        RAISE 'function % returned %, not AGAIN or DONE', job.function, coalesce(result, 'NULL');
    END IF;
    finished := pg_catalog.clock_timestamp();
    IF job.logtableaccess THEN
        after := cron._counts(relations.tables, relations.indexes);
    END IF;
    -- An assignment is cheaper than PERFORM.
    ignored := cron._record(process, result = 'DONE', started, finished, before, after);
    RETURN result;
END $$;

-- A failed call takes its own writes with it, so its record is copied from the node's.
CREATE OR REPLACE FUNCTION cron._note_error() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    process integer := process_id FROM pgtick._cronjob_tally WHERE job_id = NEW.job_id;
BEGIN
    IF process IS NOT NULL THEN
        INSERT INTO pgtick._cronjob_error (process_id, pid, message, sqlstate, failed_at, retry_in)
        SELECT process, NEW.pid, NEW.message, NEW.sqlstate, NEW.finished_at,
               CASE WHEN TG_TABLE_NAME = '_history' THEN NULL
                    WHEN NEW.sqlstate = '40P01' THEN '1 second'
                    WHEN retries = 0 THEN '0' ELSE retry_delay END
        FROM pgtick._job WHERE id = NEW.job_id;
        DELETE FROM pgtick._cronjob_error WHERE process_id = process AND id IN (
            SELECT id FROM pgtick._cronjob_error WHERE process_id = process AND id <= (
                SELECT id FROM pgtick._cronjob_error WHERE process_id = process
                ORDER BY id DESC OFFSET {{ error_rows }} LIMIT 1)
            FOR UPDATE SKIP LOCKED);
    END IF;
    RETURN NULL;
END $$;
CREATE OR REPLACE TRIGGER note_cronjob_error AFTER INSERT ON pgtick._attempt
FOR EACH ROW WHEN (NEW.status = 'failed') EXECUTE FUNCTION cron._note_error();
CREATE OR REPLACE TRIGGER note_cronjob_error AFTER INSERT ON pgtick._history
FOR EACH ROW WHEN (NEW.status = 'failed') EXECUTE FUNCTION cron._note_error();
