-- pgcronjob's wake-up: NOTIFY "cron.Dispatch()" with a ProcessID. Every node hears it, and the
-- first of those that are connected passes it on, so that it counts once. Any role may send one,
-- and gains no more than the end of a pause.
CREATE OR REPLACE FUNCTION pgtick._wake_processes(me bigint, processes json) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO pgtick._request (kind, job_id)
    SELECT 'wake', job_id FROM pgtick._cronjob_tally
    WHERE process_id = ANY (ARRAY(SELECT json_array_elements_text(processes)::integer))
      AND NOT EXISTS (
          SELECT FROM pgtick._node n JOIN pg_stat_get_activity(NULL) a
              ON a.application_name = format('pgtick node %s', n.id)
          WHERE n.id < me);
END $$;
