"""`pgtick demo`, from start to Ctrl-C."""

import re
import signal
import subprocess
from pathlib import Path

import httpx2
import psycopg
import pytest

from support import wait_for
from support.processes import PGTICK, clean_env
from support.servers import run_sql


def test_the_demo_runs_its_jobs_and_leaves_nothing(tmp_path):
    log = tmp_path / "log"
    env = clean_env({"PGSERVICE": "the_users_own", "PGTICK_DSN": "malformed"})
    with log.open("w") as output:
        demo = subprocess.Popen(
            [PGTICK, "demo"], env=env, cwd=tmp_path, stdout=output, stderr=output
        )
    try:
        url = wait_for(lambda: re.search(r"postgresql://\S+\n", log.read_text()), 60)[0].strip()
        [(data,)] = run_sql(url, "SHOW data_directory")
        with pytest.raises(psycopg.OperationalError, match="password"):
            psycopg.connect(url, password="wrong")

        seen = """
            SELECT count(DISTINCT job_name) = 5 FROM pgtick.run
            WHERE job_name IN ('take-orders', 'hourly-rollup', 'sales-report')
                    AND status = 'succeeded'
               OR job_name = 'sync-exchange-rates' AND attempt > 1
               OR job_name = 'purge-old-events' AND rows > 0"""
        wait_for(lambda: run_sql(url, seen)[0][0], 60, log.read_text)
        link = re.search(r"http://\S+", log.read_text())[0]
        assert "take-orders" in httpx2.get(link, follow_redirects=True, trust_env=False).text
        tour = "\n".join(re.findall(r"^  (export .*|pgtick jobs)$", log.read_text(), re.MULTILINE))
        assert b"take-orders" in subprocess.check_output(tour, shell=True, env=clean_env())
        demo.send_signal(signal.SIGINT)
        assert demo.wait(60) == 0
    finally:
        demo.kill()
    assert not Path(data).parent.exists()
    assert list(tmp_path.iterdir()) == [log]
    assert not re.search("ERROR|Traceback", log.read_text())
