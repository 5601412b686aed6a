"""pgbench: what the same SQL costs with no scheduler."""

import re
import subprocess
import tempfile
from contextlib import contextmanager

from bench import ledger

INSERT = ledger.INSERT % ":client_id"


@contextmanager
def running(db, script, clients, *options):
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(script)
        file.flush()
        command = [db.server.binaries / "pgbench", "--no-vacuum", "--file", file.name]
        command += [f"--client={clients}", f"--jobs={min(clients, 2)}", *options, db.dsn]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            try:
                yield process
            finally:
                process.kill()


def rate(db, script, clients, length):
    """Transactions a second, without the time to connect. Each must add one row to the ledger."""
    db.sql("TRUNCATE ledger")
    with running(db, script, clients, length) as process:
        report = process.communicate()[0]
    ledger.require(process.returncode == 0, f"pgbench failed: {report[-300:]}")
    done = int(re.search(r"actually processed: (\d+)", report)[1])
    rows = db.one("SELECT count(*) FROM ledger")
    ledger.require(rows == done, f"pgbench made {done:,} transactions and {rows:,} rows")
    return float(re.search(r"tps = ([\d.]+)", report)[1])
