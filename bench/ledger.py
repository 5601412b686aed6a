"""The table that benchmarked jobs write to, and the check that each run wrote to it once."""

TABLE = """
CREATE TABLE ledger (job bigint, due timestamptz, at timestamptz DEFAULT clock_timestamp());
GRANT ALL ON ledger TO PUBLIC"""

# Templates for SQL's format(), which puts in the job's number.
INSERT = "INSERT INTO ledger (job) VALUES (%s)"
INSERT_DUE = "INSERT INTO ledger VALUES (%s, current_setting('pgtick.scheduled_at')::timestamptz)"


class Unsound(Exception):
    """The work was not done as it should be, so its timing means nothing."""


def require(condition, complaint):
    if not condition:
        raise Unsound(complaint)


def count_distinct(*databases):
    """How many pieces of work the ledgers hold. None of them may have been done twice."""
    query = "SELECT count(*), count(DISTINCT (job, due)) FROM ledger"
    rows, distinct = map(sum, zip(*(db.sql(query)[0] for db in databases), strict=True))
    require(rows == distinct, f"{rows - distinct:,} of {rows:,} ledger rows are repeats")
    return distinct


def check_once(expected, *databases):
    done = count_distinct(*databases)
    require(done == expected, f"the ledger has {done:,} rows, not {expected:,}")


def check_history(db, expected, after=0, status="succeeded"):
    """The runs past an id must be this many, all with that status. pg_cron has the same view."""
    query = "SELECT status, count(*) FROM cron.job_run_details WHERE runid > %s GROUP BY status"
    found = dict(db.admin.sql(query, [after]))
    if found != {status: expected}:
        query = "SELECT return_message FROM cron.job_run_details WHERE runid > %s AND status <> %s"
        reason = db.admin.one(f"{query} LIMIT 1", [after, status])
        raise Unsound(f"history has {found}, not {expected:,} {status} ({reason})")
