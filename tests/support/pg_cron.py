"""The real pg_cron extension."""

from support.programs import require_extension


def start_pg_cron(server, new_server, new_db, **settings):
    """A database that has pg_cron, on a server of its own. `settings` are those under `cron.`."""
    require_extension(server, "pg_cron")
    settings = {f"cron.{name}": value for name, value in settings.items()}
    own = new_server(
        shared_preload_libraries="pg_cron", **{"cron.database_name": "app"}, **settings
    )
    database = new_db(own, "app")
    database.admin.sql("CREATE EXTENSION pg_cron")
    return database


def await_launcher(real):
    """From here on, @reboot jobs wait for a restart. A launcher that is new would start them."""
    real.admin.sql("SELECT cron.schedule('@reboot', 'SELECT')")
    real.server.restart()
    runs = "SELECT true FROM cron.job_run_details"
    real.admin.wait(
        f"{runs} WHERE status = 'succeeded' AND start_time > pg_postmaster_start_time()"
    )
    real.admin.sql("""
        DELETE FROM cron.job; DELETE FROM cron.job_run_details;
        ALTER SEQUENCE cron.jobid_seq RESTART
    """)


def run_once(pg, *jobs):
    """Start these jobs now. Gives each run's status and return_message, once it has ended."""
    runs = [pg.one("SELECT pgtick.run_now(%s::bigint)", [job]) for job in jobs]
    return [outcome_of(pg, run) for run in runs]


def outcome_of(pg, run):
    query = "SELECT ARRAY[status, return_message] FROM cron.job_run_details WHERE runid = %s"
    return tuple(pg.wait(f"{query} AND end_time IS NOT NULL", [run]))
