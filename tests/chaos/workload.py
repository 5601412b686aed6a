"""Jobs of every kind. Each writes what it has done in a ledger that has no unique key."""

import json
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial

from psycopg.sql import SQL, Identifier

from support.ledger import LEDGER, note
from support.smtp import SmtpServer

CALLS = 20  # of each batch loop
MAILING = ("a", "mail", "b", "program", "c")

_BATCH = f"""
CREATE FUNCTION batch() RETURNS boolean LANGUAGE sql AS $$
    INSERT INTO ledger VALUES ('call');
    SELECT count(*) >= {CALLS} FROM ledger, pg_sleep(0.01)
    WHERE due = current_setting('pgtick.scheduled_at')::timestamptz
      AND job = current_setting('pgtick.job_name');
$$
"""
_PAUSE = "SELECT pg_sleep(0.1)"  # so that faults find work under way
WHO = """
SELECT format('<%s %s %s>', current_setting('pgtick.job_name'),
              current_setting('pgtick.scheduled_at'), current_setting('pgtick.run_id'))
"""
_APPEND = 'echo "$PGTICK_JOB_NAME $PGTICK_SCHEDULED_AT $PGTICK_RUN_ID" >> "$0"; sleep 0.05'


@dataclass(frozen=True)
class Job:
    """`effects` lists, in order, what one whole run leaves in the ledger."""

    kind: str
    period: timedelta
    effects: tuple[str, ...]
    created_at: datetime
    unguarded: tuple[str, ...] = ()  # the effects that no rollback can take back


class Workload:
    """`plain` one-statement jobs, and `special` jobs of each other kind."""

    def __init__(self, pg, plain, special):
        self.pg = pg
        self.jobs = {}
        self._other = pg.new_database()
        self._smtp = pg.sandbox.enter_context(SmtpServer())
        self._program_ledger = pg.sandbox.folder / f"{pg.name}.ledger"
        self._program_ledger.touch()
        for db in (pg, self._other):
            db.sql(LEDGER)
        pg.sql(_BATCH)
        with pg.connect() as connection:
            for number in range(plain):
                self._add_plain(connection, number)
            for _ in range(special):
                self._add_special(connection)

    def effects(self):
        """Every (job, due time, run id, step) that has taken effect anywhere."""
        query = "SELECT job, due, run_id, step FROM ledger"
        found = self.pg.sql(query) + self._other.on(self.pg.server).sql(query)
        bodies = [mail.message.get_body(["plain"]).get_content() for mail in self._smtp.mails]
        outside = [("mail", body.partition("<")[2].partition(">")[0]) for body in bodies]
        outside += [("program", line) for line in self._program_ledger.read_text().splitlines()]
        for step, text in outside:
            job, due, run_id = text.split()
            found.append((job, datetime.fromisoformat(due), int(run_id), step))
        return found

    def mailing_steps(self):
        """A chain that leaves the effects in MAILING."""
        mail = {
            "serverhost": self._smtp.host,
            "serverport": self._smtp.port,
            "tls": "none",
            "senderaddr": "jobs@example.com",
            "toaddr": ["ledger@example.com"],
            "resultbody": True,
        }
        arguments = ["-c", _APPEND, str(self._program_ledger)]
        return [
            {"command": f"{note('a')}; {WHO}", "checkpoint": True},
            {"kind": "builtin", "command": "SendMail", "parameters": json.dumps(mail)},
            {"command": f"{note('b')}; {_PAUSE}", "checkpoint": True},
            {"kind": "program", "command": "/bin/sh", "parameters": json.dumps(arguments)},
            {"command": f"{note('c')}; {_PAUSE}"},
        ]

    def _add_plain(self, connection, number):
        # Most have default options, which take a shorter way through a node.
        options = {"database": self._other.name} if number % 2 else {}
        options |= {"missed": {0: "all", 1: "skip", 2: "skip"}.get(number % 11, "latest")}
        self._add(connection, "plain", 1, ["only"], note("only"), **options)

    def _add_special(self, connection):
        add = partial(self._add, connection)
        slow = f"{note('only')}; {_PAUSE}"
        add("slow", 1, ["only"], slow, overlap="allow", database=self._other.name)
        add("slow", 1, ["only"], slow, overlap="skip")
        add("failing", 1, ["on_error"], f"{slow}; SELECT 1/0", on_error=note("on_error"))
        add("loop", 1, ["call"] * CALLS, "SELECT batch()", repeat="until_done")

        halves = ["first", "second"]
        first, second = map(note, halves)
        command = f"BEGIN; {first}; COMMIT; {_PAUSE}; {second}"
        add("as_is", 1, halves, command, unguarded=halves)
        command = f"{first}; {_PAUSE}; {second}"
        add("statements", 1, halves, command, unguarded=halves, transaction="statements")

        steps = [
            {"command": note("a")},
            {"command": f"{note('b')}; {_PAUSE}", "checkpoint": True},
            {"command": note("c"), "database": self._other.name},
            {"command": note("d"), "autonomous": True},
            {"command": f"{note('e')}; {_PAUSE}"},
        ]
        add("chain", 1, "abcde", steps=steps)

        add("mailing", 2, MAILING, steps=self.mailing_steps(), unguarded=["mail", "program"])

    def _add(self, connection, kind, seconds, effects, command=None, unguarded=(), **options):
        name = f"{kind}-{len(self.jobs)}"
        add_job(connection, name=name, schedule=f"{seconds} seconds", command=command, **options)
        [(now,)] = connection.execute("SELECT clock_timestamp()")
        period = timedelta(seconds=seconds)
        self.jobs[name] = Job(kind, period, tuple(effects), now, tuple(unguarded))


def add_job(connection, steps=(), **options):
    job_id = _insert(connection, "job", options)
    for step in steps:
        _insert(connection, "step", {"job_id": job_id} | step)


def _insert(connection, view, values):
    query = SQL("INSERT INTO pgtick.{} ({}) VALUES ({}) RETURNING id").format(
        Identifier(view), SQL(", ").join(map(Identifier, values)), SQL(", ").join(values.values())
    )
    return connection.execute(query).fetchone()[0]
