-- The caller's jobs that have not succeeded since a run failed or ended unknown. job_status tells
-- as much, but reads the history of every job to do so.
CREATE OR REPLACE VIEW pgtick._my_failing WITH (security_barrier) AS
SELECT DISTINCT i.job_id FROM pgtick._incident i JOIN pgtick._job j ON j.id = i.job_id
WHERE i.kind IN ('failure', 'unknown')
  AND ((SELECT pgtick._is_admin()) OR j.owner = (SELECT pgtick._caller()));
GRANT SELECT ON pgtick._my_failing TO PUBLIC;
