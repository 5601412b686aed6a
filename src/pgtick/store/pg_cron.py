"""Jobs and runs of the real pg_cron extension, as rows shaped like those of `jobs` and `runs`.

Its history has one index, on runid. So no query here reads that table more than once.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from pgtick.store import quoting
from pgtick.store.query import Row, row, rows, value
from pgtick.store.quoting import literal
from pgtick.store.schema import Connection

OPTIONS = ("name", "schedule", "command", "database", "active")
UNFINISHED = ("starting", "connecting", "sending", "running")

_JOB = "jobid AS id, jobname::text AS name, username AS owner, database, schedule, active"
_RUN = """
    runid AS id, jobid AS job_id, d.status, start_time AS started_at, end_time AS finished_at,
    d.username AS owner, d.database,
    (SELECT jobname::text FROM cron.job WHERE jobid = d.jobid) AS job_name,
    coalesce(end_time, CASE WHEN status = 'running' THEN now() END) - start_time AS duration"""


def jobs(connection: Connection, search: str) -> list[Row]:
    """All jobs that match, by name, each with its last run."""
    return rows(
        connection,
        f"""SELECT {_JOB}, left(command, 500) AS command, last_run_id, last_status,
                   last_started_at, last_duration
            FROM cron.job LEFT JOIN (
                SELECT jobid, runid AS last_run_id, status AS last_status,
                       start_time AS last_started_at, end_time - start_time AS last_duration
                FROM cron.job_run_details WHERE runid = ANY (
                    ARRAY(SELECT max(runid) FROM cron.job_run_details GROUP BY jobid))
            ) AS last USING (jobid)
            WHERE strpos(lower(jobname), lower(%(search)s)) > 0
               OR strpos(lower(command), lower(%(search)s)) > 0
            ORDER BY jobname, jobid""",
        {"search": search},
    )


def job(connection: Connection, job_id: int) -> Row:
    query = f"SELECT {_JOB}, command FROM cron.job WHERE jobid = %s"
    return row(connection, query, [job_id], f"job {job_id}")


def named(connection: Connection, name: str, owner: str | None) -> int | None:
    query = """SELECT jobid FROM cron.job
               WHERE jobname::text = %s AND username = coalesce(%s, current_user)"""
    found: int | None = value(connection, query, [name, owner])
    return found


def runs(
    connection: Connection, job_id: int | None, status: str | None, before: int | None, limit: int
) -> list[Row]:
    statuses = list(UNFINISHED) if status == "running" else status and [status]
    return rows(
        connection,
        f"""SELECT {_RUN}, left(return_message, 500) AS message FROM (
                SELECT * FROM cron.job_run_details
                WHERE (%(job)s::bigint IS NULL OR jobid = %(job)s)
                  AND (%(statuses)s::text[] IS NULL OR status = ANY (%(statuses)s))
                  AND (%(before)s::bigint IS NULL OR runid < %(before)s)
                ORDER BY runid DESC LIMIT %(limit)s
            ) AS d ORDER BY runid DESC""",
        {"job": job_id, "statuses": statuses, "before": before, "limit": limit},
    )


def run(connection: Connection, run_id: int) -> Row:
    query = f"""SELECT {_RUN}, return_message AS message, command, job_pid AS pid
                FROM cron.job_run_details d WHERE runid = %s"""
    return row(connection, query, [run_id], f"run {run_id}")


def slowing(connection: Connection, among_runs: int = 200_000) -> list[int]:
    """Jobs that the latest runs show to be getting slower, by the rule of pgtick.job_status."""
    found = rows(
        connection,
        """SELECT jobid FROM (
               SELECT jobid, end_time - start_time AS duration,
                      row_number() OVER (PARTITION BY jobid ORDER BY runid DESC) AS rank
               FROM cron.job_run_details
               WHERE status = 'succeeded'
                 AND runid > (SELECT max(runid) - %s FROM cron.job_run_details)
           ) AS recent WHERE rank <= 100 GROUP BY jobid
           HAVING count(*) >= 10
              AND percentile_disc(0.5) WITHIN GROUP (ORDER BY duration) FILTER (WHERE rank <= 5)
                > percentile_disc(0.5) WITHIN GROUP (ORDER BY duration) FILTER (WHERE rank > 5)
                  * 1.5 + interval '50 milliseconds'""",
        [among_runs],
    )
    return [each["jobid"] for each in found]


def starts(
    connection: Connection, start: datetime, step: timedelta, job_ids: Sequence[int]
) -> list[Row]:
    """As `activity.starts`, but it counts every run."""
    return rows(
        connection,
        """SELECT at, CASE WHEN jobid = ANY (%(ids)s::bigint[]) THEN jobid END AS job_id,
                  count(*) AS jobs, sum(runs)::bigint AS runs, sum(failed)::bigint AS failed
           FROM (SELECT date_bin(%(step)s, start_time, %(start)s) AS at, jobid, count(*) AS runs,
                        count(*) FILTER (WHERE status = 'failed') AS failed
                 FROM cron.job_run_details WHERE start_time BETWEEN %(start)s AND now()
                 GROUP BY 1, 2) AS by_job
           GROUP BY 1, 2""",
        {"start": start, "step": step, "ids": list(job_ids)},
    )


def schedules(connection: Connection) -> list[Row]:
    """The schedules of active jobs, the most shared first."""
    query = """SELECT schedule, array_agg(jobid) AS ids FROM cron.job WHERE active
               GROUP BY schedule ORDER BY count(*) DESC"""
    return rows(connection, query)


def set_active(connection: Connection, job_id: int, active: bool) -> None:
    job(connection, job_id)
    connection.execute("SELECT cron.alter_job(%s::bigint, active => %s)", [job_id, active])


def remove(connection: Connection, job_id: int) -> None:
    job(connection, job_id)
    connection.execute("SELECT cron.unschedule(%s::bigint)", [job_id])


def statements_to_create(connection: Connection, job: Mapping[str, Any]) -> list[str]:
    arguments = {"job_name" if key == "name" else key: literal(job[key]) for key in OPTIONS}
    may_choose = value(
        connection,
        """SELECT has_function_privilege(
               'cron.schedule_in_database(text, text, text, text, text, boolean)', 'EXECUTE')""",
    )
    if not may_choose and job["active"] and job["database"] == connection.info.dbname:
        del arguments["database"], arguments["active"]
        return [quoting.call("cron.schedule", arguments)]
    return [quoting.call("cron.schedule_in_database", arguments)]


def statements_to_edit(job_id: int, changed: Mapping[str, Any]) -> list[str]:
    arguments = {key: literal(changed[key]) for key in OPTIONS if key in changed}
    name = arguments.pop("name", None)
    statements = []
    if arguments:
        statements.append(quoting.call("cron.alter_job", {"job_id": str(job_id), **arguments}))
    if name:  # pg_cron has no function for this
        statements.append(quoting.update("cron.job", {"jobname": name}, f"jobid = {job_id}"))
    return statements
