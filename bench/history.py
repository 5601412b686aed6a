"""A month of runs for the jobs that exist. Alone in the benchmarks, this writes a private table."""

# Oldest first, the jobs taking turns, and about one run in a hundred failed.
_RUNS = """
SELECT n, jobs.first + n % jobs.count AS job, at, at + (50 + n % 991) * interval '1 ms' AS ended,
       CASE WHEN n % 101 = 0 THEN 'failed' ELSE 'succeeded' END AS status,
       CASE WHEN n % 101 = 0 THEN 'ERROR:  deadlock detected' ELSE '1 row' END AS message
FROM (SELECT min(jobid) AS first, count(*) FROM cron.job) AS jobs,
     (SELECT generate_series(1, {count}::bigint)) AS series (n),
     LATERAL (SELECT now() - interval '30 days' * (1 - n / {count}::float8) - interval '1 minute')
         AS started (at)"""

_PGTICK = """
INSERT INTO pgtick._history (
    id, job_id, scheduled_at, started_at, finished_at, owner, pid, status, origin, job_name,
    owner_name, database, node, command, message)
SELECT n, job, at, at, ended, '{owner}', 4242, status, 'schedule', 'idle ' || job,
       '{owner}', current_database(), 'node', 'SELECT ' || job, message
FROM ({runs}) AS runs;
SELECT setval('pgtick._run_id_seq', {count})"""

_PG_CRON = """
INSERT INTO cron.job_run_details
SELECT job, n, 4242, current_database(), '{owner}', 'SELECT ' || job, status, message, at, ended
FROM ({runs}) AS runs;
SELECT setval('cron.runid_seq', {count})"""


def fill_history(db, count):
    is_pg_cron = db.one("SELECT true FROM pg_extension WHERE extname = 'pg_cron'")
    insert = _PG_CRON if is_pg_cron else _PGTICK
    db.admin.sql(insert.format(runs=_RUNS.format(count=count), count=count, owner=db.owner))
    db.admin.sql("VACUUM ANALYZE")
    db.admin.sql("CHECKPOINT")
