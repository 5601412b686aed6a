"""A run as a node holds it, and the ways in which an attempt can stop short."""

from dataclasses import dataclass
from typing import Any, NamedTuple

Json = dict[str, Any]


class Login(NamedTuple):
    """An owner in a database, as the server described them when a run was taken."""

    oid: int
    database: str
    owner: str | None  # None: the role was dropped
    has_database: bool
    is_member: bool  # the schema's owner is a member of it
    is_admin: bool
    grants: list[str] | None
    stamp: str  # changes with whatever a new session would see and an open one would not
    is_original: bool  # this is an unconfirmed copy, and that database is the original's

    @property
    def key(self) -> str:
        return f"{self.oid}/{self.database}"


@dataclass(frozen=True, slots=True)
class Policy:
    """The options in RUN_DEFAULTS, with intervals in seconds. By default none has any effect."""

    active: bool = True
    timeout: float | None = None
    retries: int = 0
    retry_delay: float = 0
    retry_max_delay: float = 0
    on_error: str | None = None
    idempotent: bool = False
    concurrency_group: str | None = None
    transaction: str = "auto"
    fresh_session: bool = False
    node: str | None = None
    exclusive: bool = False
    remove_after_success: bool = False
    repeat: str = "off"
    repeat_pause: float = 0
    random_pause: bool = False
    repeat_for: float | None = None
    yield_to_locks: bool = False
    yield_to_lag: float | None = None
    history: str = "all"
    needs: list[str] | None = None
    timing: str | None = None


NO_POLICY = Policy()


@dataclass(slots=True)
class Step:
    command: str
    transaction: str = "auto"
    id: int | None = None  # None for a job's own command and its on_error
    name: str | None = None
    kind: str = "sql"
    parameters: list[str] | None = None  # JSON, one for each execution
    use_previous: bool = False
    database: str | None = None
    connection: str | None = None
    run_as: str | None = None
    autonomous: bool = False
    checkpoint: bool = False
    ignore_error: bool = False
    timeout: float | None = None
    retries: int = 0
    retry_delay: float = 0

    @property
    def key(self) -> str:
        """Its name in a run's progress."""
        return str(self.id) if self.id is not None else self.name or "command"


class Run:
    __slots__ = (
        "attempt", "command", "details", "id", "job_id", "job_name", "login", "origin", "policy",
        "scheduled_at", "steps", "taken_at", "ticket",
    )  # fmt: skip

    def __init__(self, row: list[Any], login: Login, ticket: int, taken_at: float) -> None:
        self.id: int = row[0]
        self.job_id: int = row[1]
        self.scheduled_at: str = row[2]
        self.attempt: int = row[3]
        self.origin: str = row[4]
        self.job_name: str | None = row[7]
        self.command: str | None = row[8]
        self.details: Json = row[9] or {}  # empty for a first attempt with no policies or steps
        self.login = login
        self.ticket = ticket
        self.taken_at = taken_at
        self.policy = NO_POLICY
        self.steps: list[Step] = []
        if self.details:
            self.policy = Policy(**self.details["policy"] or {})
            for values in self.details["steps"] or ():
                step = Step(**values)
                if step.transaction == "auto":
                    step.transaction = self.policy.transaction
                self.steps.append(step)
        if self.command is not None:
            self.steps.insert(0, Step(self.command, self.policy.transaction))


class Failure(Exception):
    """The attempt, or one step of it, did not succeed."""

    def __init__(
        self,
        message: str,
        *,
        status: str = "failed",
        sqlstate: str | None = None,
        output: str | None = None,
        exit_status: int | None = None,
        is_final: bool = False,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.sqlstate = sqlstate
        self.output = output
        self.exit_status = exit_status
        self.is_final = is_final or status != "failed"  # a step can neither retry nor ignore it
        self.step: str | None = None
        self.is_recorded = False  # among the step's executions


class Later(Exception):
    """Nothing is wrong, but the run goes back to the queue, to go on from where it is."""

    def __init__(self, delay: float = 0, note: str | None = None) -> None:
        self.delay = delay
        self.note = note


class CutShort(Exception):
    """Whoever takes the run next must find out what became of this attempt."""

    def __init__(self, why: str, *, is_crash: bool = True) -> None:
        self.why = why
        self.is_crash = is_crash
