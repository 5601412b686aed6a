"""What `pgtick doctor` asks. Any role that is let in may; it learns of its own jobs only."""

from pgtick.store.query import Row, rows, value
from pgtick.store.schema import Connection

_LABEL = "coalesce('\"' || j.name || '\"', j.id::text)"

# Each other scheduler's table, and its active jobs' names, databases and commands.
_OTHER_SCHEDULERS = {
    "pg_cron": ("cron.job", "SELECT jobname::text, database, command FROM cron.job WHERE active"),
    "pg_timetable": (
        "timetable.chain",
        """SELECT chain_name, current_database()::text, command
           FROM timetable.chain c JOIN timetable.task USING (chain_id) WHERE c.live""",
    ),
    "pgAgent": (
        "pgagent.pga_job",
        """SELECT jobname, coalesce(nullif(jstdbname, ''), current_database())::text, jstcode
           FROM pgagent.pga_job JOIN pgagent.pga_jobstep ON jstjobid = jobid
           WHERE jobenabled AND jstenabled""",
    ),
}


def is_admin(connection: Connection) -> bool:
    return bool(value(connection, "SELECT pgtick._is_admin()"))


def timings(connection: Connection) -> list[Row]:
    """Active jobs, gathered by all that decides their due times."""
    return rows(
        connection,
        f"""SELECT schedule, timezone, day_rule, starts_at, ends_at, window_start, window_end,
                   (SELECT dates FROM pgtick.calendar WHERE name = j.calendar) AS dates,
                   array_agg({_LABEL} ORDER BY id) AS jobs, now()
            FROM pgtick.job j WHERE active AND schedule IS NOT NULL
            GROUP BY 1, 2, 3, 4, 5, 6, 7, calendar ORDER BY min(id)""",
    )


def logins(connection: Connection) -> list[Row]:
    """Each owner and database in which an active job needs a session."""
    return rows(
        connection,
        f"""SELECT j.owner::oid::bigint AS owner, coalesce(s.database, j.database) AS database,
                   array_agg(DISTINCT {_LABEL}) AS jobs
            FROM pgtick.job j, LATERAL (
                SELECT NULL WHERE coalesce(j.command, j.on_error) IS NOT NULL
                UNION SELECT database FROM pgtick.step WHERE job_id = j.id AND active AND (
                    kind = 'sql' AND btrim(coalesce(connection, '')) = ''
                    OR kind = 'builtin' AND starts_with(command, 'Copy'))
            ) AS s (database)
            WHERE j.active GROUP BY 1, 2 ORDER BY 1, 2""",
    )


def login_facts(control: Connection, owner: int, database: str) -> list[object]:
    """As a node gets them, so on a connection like a node's own."""
    return list(value(control, "SELECT pgtick._login(%s::oid, %s)", [owner, database]))


def refusals(connection: Connection) -> list[Row]:
    """Logins that live nodes have tried in vain. For administrators."""
    return rows(
        connection,
        """SELECT name AS node, refusal.value AS reason
           FROM pgtick._node, jsonb_each_text(refusals) AS refusal
           WHERE heartbeat_at IN (SELECT heartbeat_at FROM pgtick.node WHERE alive)
           ORDER BY 1, 2""",
    )


def obstacles(connection: Connection) -> list[Row]:
    return rows(
        connection,
        f"""SELECT obstacle, array_agg({_LABEL} ORDER BY id) AS jobs FROM pgtick.job_status j
            WHERE active AND obstacle IS NOT NULL GROUP BY 1 ORDER BY 1""",
    )


def missing_grants(connection: Connection) -> list[Row]:
    return rows(
        connection,
        f"""SELECT quote_literal(j.owner::text) AS owner, need,
                   array_agg({_LABEL} ORDER BY id) AS jobs
            FROM pgtick._my_job j, unnest(needs) AS need
            WHERE active AND NOT has_table_privilege(j.owner, 'pgtick._job'::regclass, 'TRIGGER')
              AND NOT EXISTS (
                  SELECT FROM pgtick.permission WHERE (role, capability) = (j.owner, need))
            GROUP BY 1, 2 ORDER BY 1, 2""",
    )


def given_no_room(connection: Connection) -> list[str]:
    query = f"""SELECT ARRAY(SELECT {_LABEL} FROM pgtick.job j
                             WHERE active AND overlap = 'allow' AND max_parallel = 0 ORDER BY id)"""
    return list(value(connection, query))


def waiting(connection: Connection, seconds: float) -> list[Row]:
    """Runs that were due that long ago and have not begun, by the reason if one is known."""
    return rows(
        connection,
        f"""SELECT r.message, count(*) AS runs, array_agg(DISTINCT {_LABEL}) AS jobs,
                   now() - min(scheduled_at) AS longest
            FROM pgtick.run r JOIN pgtick.job j ON j.id = r.job_id
            WHERE status = 'queued' AND attempt = 1 AND origin NOT IN ('manual', 'backfill')
              AND scheduled_at < now() - make_interval(secs => %s)
            GROUP BY 1 ORDER BY 1""",
        [seconds],
    )


def outrun(connection: Connection) -> list[str]:
    """Active jobs that have had due times skipped in the last hour."""
    query = f"""SELECT ARRAY(SELECT {_LABEL} FROM pgtick.job j
        WHERE active AND overlap <> 'skip' AND id IN (
            SELECT job_id FROM pgtick.run
            WHERE status = 'skipped' AND finished_at > now() - interval '1 hour'
              AND message NOT LIKE '%was changed%'
        ) ORDER BY id)"""
    return list(value(connection, query))


def scheduled_commands(connection: Connection) -> list[Row]:
    return rows(
        connection,
        f"""SELECT {_LABEL} AS label, j.name, s.database, s.command
            FROM pgtick.job j, LATERAL (
                SELECT j.database, j.command
                UNION ALL SELECT coalesce(database, j.database), command FROM pgtick.step
                WHERE job_id = j.id AND active AND kind <> 'builtin'
            ) AS s
            WHERE j.active AND j.schedule IS NOT NULL ORDER BY j.id""",
    )


def databases_of_other_schedulers(connection: Connection) -> list[str]:
    query = """SELECT ARRAY(
        SELECT DISTINCT datname::text FROM pg_stat_activity
        WHERE application_name ~ '^(pg_cron scheduler$|pg_timetable$|pgAgent)'
          AND datname <> current_database())"""
    return list(value(connection, query))


def other_schedulers(connection: Connection) -> list[str]:
    """Those in this database. What pgtick's dialects call by the same names are views."""
    query = """SELECT true FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
               WHERE relkind = 'r' AND nspname = %s AND relname = %s"""
    return [
        name
        for name, (table, _) in _OTHER_SCHEDULERS.items()
        if value(connection, query, table.split("."))
    ]


def jobs_of(connection: Connection, scheduler: str) -> list[tuple[str | None, str, str]]:
    return connection.execute(_OTHER_SCHEDULERS[scheduler][1]).fetchall()


def connection_limits(connection: Connection, owner: str) -> list[Row]:
    """Each limit on nodes' connections, and how many of its places others have taken."""
    return rows(
        connection,
        """WITH others AS (
               SELECT datid, usesysid FROM pg_stat_activity
               WHERE datid IS NOT NULL AND usesysid IS NOT NULL AND pid <> pg_backend_pid()
                 AND application_name !~ '^pgtick (node )?[0-9]'
           )
           SELECT 'max_connections' AS name, (SELECT count(*) FROM others) AS taken,
                  current_setting('max_connections')::integer
                  - current_setting('superuser_reserved_connections')::integer
                  - coalesce(current_setting('reserved_connections', true), '0')::integer AS places
           UNION ALL
           SELECT format('the CONNECTION LIMIT of database "%%s"', datname),
                  (SELECT count(*) FROM others WHERE datid = d.oid), datconnlimit
           FROM pg_database d WHERE datname = current_database() AND datconnlimit >= 0
           UNION ALL
           SELECT format('the CONNECTION LIMIT of role "%%s"', rolname),
                  (SELECT count(*) FROM others WHERE usesysid = r.oid), rolconnlimit
           FROM pg_roles r WHERE rolname = %s AND rolconnlimit >= 0 AND NOT rolsuper""",
        [owner],
    )


def history_size(connection: Connection) -> Row:
    return rows(
        connection,
        """SELECT sum(pg_total_relation_size(oid))::bigint AS bytes,
                  pg_size_pretty(sum(pg_total_relation_size(oid))) AS size,
                  (SELECT keep_for::text FROM pgtick.setting) AS keep_for
           FROM pg_class WHERE relnamespace = 'pgtick'::regnamespace
             AND relname IN ('_history', '_attempt', '_step_run')""",
    )[0]


def vacuum_blockers(connection: Connection, seconds: float, transactions: int) -> list[Row]:
    """What has kept old rows alive for that long, or for that many transactions.

    Another role's times are hidden. In another database only a transaction that wrote counts.
    """
    return rows(
        connection,
        """SELECT what, remedy, age, now() - since AS open_for FROM (
               SELECT format('session %%s of role "%%s"', pid, usename),
                      CASE WHEN datid IS NULL
                           THEN 'End that replica''s long query, or turn hot_standby_feedback off.'
                           ELSE format('SELECT pg_terminate_backend(%%s)', pid) END,
                      greatest(age(backend_xid), CASE WHEN datname = current_database()
                                                 OR datid IS NULL THEN age(backend_xmin) END),
                      xact_start
               FROM pg_stat_activity
               WHERE usesysid IS NOT NULL AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
               UNION ALL
               SELECT format('replication slot "%%s"', slot_name),
                      format('SELECT pg_drop_replication_slot(%%L), if it is abandoned', slot_name),
                      age(xmin), NULL
               FROM pg_replication_slots
               UNION ALL
               SELECT format('prepared transaction "%%s"', gid),
                      format('COMMIT PREPARED %%L, or roll it back', gid),
                      age(transaction), prepared
               FROM pg_prepared_xacts
           ) AS holder (what, remedy, age, since)
           WHERE age > %s OR age IS NOT NULL AND since < now() - make_interval(secs => %s)
           ORDER BY age DESC LIMIT 5""",
        [transactions, seconds],
    )


def is_autovacuum_on(connection: Connection) -> bool:
    return bool(value(connection, "SELECT current_setting('autovacuum')::boolean"))
