"""What tutorials and real clients send, on a running node."""

import subprocess
import sys

from support import clean_env, require_extension
from support.pg_cron import run_once

SHOP = """
    CREATE TABLE events (at timestamptz);
    INSERT INTO events SELECT now() - n * interval '1 day' + '1 hour'
    FROM generate_series(1, 100) n;
    CREATE TABLE beats (at timestamptz DEFAULT now());
    CREATE PROCEDURE beat() LANGUAGE sql AS 'INSERT INTO beats DEFAULT VALUES';
    CREATE PROCEDURE trim_events(age interval DEFAULT '30 days') LANGUAGE plpgsql AS $$ BEGIN
        LOOP
            DELETE FROM events
            WHERE ctid IN (SELECT ctid FROM events WHERE at < now() - age LIMIT 7);
            EXIT WHEN NOT FOUND;
            COMMIT;
        END LOOP;
    END $$;
    CREATE PROCEDURE alone() LANGUAGE plpgsql AS $$ BEGIN
        IF pg_try_advisory_lock(5) THEN PERFORM pg_advisory_unlock(5); END IF;
    END $$
"""


def test_the_tutorials_statements_work_without_a_superuser(pg):
    analyst, reports = pg.new_role(), pg.new_database()
    pg.sql(SHOP)
    reports.sql(f"""
        CREATE MATERIALIZED VIEW totals AS SELECT 1 AS day; CREATE UNIQUE INDEX ON totals (day);
        GRANT CREATE ON SCHEMA public TO {analyst.role};
        ALTER MATERIALIZED VIEW totals OWNER TO {analyst.role}
    """)
    pg.node()
    expected = {
        "cron.schedule('purge', '30 2 29 2 *',"
        " $$DELETE FROM events WHERE at < now() - interval '90 days'$$)": "DELETE 10",
        "cron.schedule('batches', '0 3 29 2 *', $$CALL trim_events()$$)": "CALL",
        "cron.schedule('hourly', '1 hour', $$SELECT 1$$)": "1 row",
        "cron.schedule('bounded', '*/10 * * * *',"
        " $$SET LOCAL statement_timeout = '5min'; CALL alone();$$)": "CALL",
        "cron.schedule('block', '0 4 * * 0',"
        " $job$\nDO $$ BEGIN RAISE NOTICE 'hm'; END; $$;\n$job$)": "DO",
        f"cron.schedule_in_database('refresh', '*/15 * * * *',"
        f" $$REFRESH MATERIALIZED VIEW CONCURRENTLY totals$$, '{reports.name}', '{analyst.role}')":
            "REFRESH MATERIALIZED VIEW",
    }  # fmt: skip
    for call, message in expected.items():
        assert run_once(pg, pg.one(f"SELECT {call}")) == [("succeeded", message)], call
    assert pg.one("SELECT count(*) FROM events") == 30

    pg.sql("SELECT cron.schedule('beat', '1 second', 'CALL beat()')")
    pg.wait("SELECT count(*) >= 2 FROM beats")
    pg.sql("UPDATE cron.job SET active = false WHERE jobname = 'beat'")
    durations = pg.sql("""
        SELECT j.jobname, round(avg(extract(epoch FROM d.end_time - d.start_time))
                   FILTER (WHERE d.start_time > now() - interval '7 days')::numeric, 2)
        FROM cron.job_run_details d JOIN cron.job j USING (jobid) GROUP BY j.jobname
    """)
    assert len(durations) == 7 and all(seconds >= 0 for _, seconds in durations)

    tidy = "DELETE FROM cron.job_run_details WHERE end_time < now() AND jobid <= 2"
    job = pg.one("SELECT cron.schedule('tidy', '0 5 29 2 *', %s)", [tidy])
    assert run_once(pg, job) == [("succeeded", "DELETE 2")]
    assert pg.sql("SELECT cron.unschedule('purge'), cron.unschedule(2)") == [(True, True)]


DJANGO_PROJECT = {
    "settings.py": """
import os
from psycopg.conninfo import conninfo_to_dict
given = conninfo_to_dict(os.environ["DSN"])
DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "NAME": given["dbname"],
                         "USER": given["user"], "HOST": given["host"], "PORT": given["port"]}}
INSTALLED_APPS = ["pgcron", "shop"]
""",
    "shop/__init__.py": "",
    "shop/jobs.py": """
import pgcron

@pgcron.job(pgcron.seconds(1))
def beat():
    return pgcron.SQLExpression("INSERT INTO beats (word) VALUES ('it''s')")
""",
}


def test_django_pgcron(pg, tmp_path):
    app = pg.new_role()
    pg.sql(f"CREATE TABLE beats (word text); GRANT ALL ON beats TO {app.role}")
    pg.node()
    (tmp_path / "shop").mkdir()
    for name, text in DJANGO_PROJECT.items():
        (tmp_path / name).write_text(text)

    def manage(*args):
        env = clean_env({"DSN": app.dsn, "DJANGO_SETTINGS_MODULE": "settings"})
        command = [sys.executable, "-m", "django", *args]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert "Scheduling" in manage("pgcron", "sync")
    assert manage("pgcron", "sync") == ""
    assert pg.wait("SELECT word FROM beats") == "it's"
    app.wait("SELECT true FROM cron.job_run_details WHERE status = 'succeeded'")
    manage("pgcron", "disable", "shop.beat")
    assert "DISABLED" in manage("pgcron", "ls")
    script = """
from pgcron.models import Job, JobRunDetails as Runs
Job.objects.enable()
print(Job.objects.get().active, Runs.objects.order_by("runid").first().return_message)
Runs.objects.filter(status="succeeded").delete()
"""
    assert "True INSERT 0 1" in manage("shell", "-c", script)
    manage("pgcron", "unschedule", "shop.beat")
    assert pg.sql("TABLE cron.job") == []


def test_pg_partmans_maintenance(pg):
    require_extension(pg.server, "pg_partman")
    pg.admin.sql(f"""
        CREATE SCHEMA partman; CREATE EXTENSION pg_partman SCHEMA partman;
        GRANT ALL ON SCHEMA partman TO {pg.owner};
        GRANT ALL ON ALL TABLES IN SCHEMA partman TO {pg.owner};
        GRANT EXECUTE ON ALL ROUTINES IN SCHEMA partman TO {pg.owner}
    """)
    old = pg.one("SELECT extversion < '5' FROM pg_extension WHERE extname = 'pg_partman'")
    pg.sql(f"""
        CREATE TABLE readings (id integer NOT NULL) PARTITION BY RANGE (id);
        SELECT partman.create_parent(p_parent_table := 'public.readings', p_control := 'id',
            p_type := '{"native" if old else "range"}', p_interval := '10', p_premake := 1);
        INSERT INTO readings VALUES (15)
    """)
    pg.node()
    assert pg.one("SELECT to_regclass('readings_p20')") is None
    job = pg.one("SELECT cron.schedule('@hourly', $$call partman.run_maintenance_proc()$$)")
    assert run_once(pg, job) == [("succeeded", "CALL")]
    assert pg.one("SELECT to_regclass('readings_p20')")
