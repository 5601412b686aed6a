"""What the API takes and gives. Pages are drawn from the same objects."""

from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, PlainSerializer, create_model

from pgtick.console.builder import Builder
from pgtick.schedule.options import JOB_OPTIONS, MAX_STEPS, STEP_OPTIONS, Option

Seconds = Annotated[timedelta, PlainSerializer(timedelta.total_seconds)]
Show = Literal["all", "failed", "paused", "slowing"]

STEP_FIELDS = tuple(o for o in STEP_OPTIONS if o.name != "position")  # the list gives the order
_TYPES = {"boolean": bool, "integer": int, "text[]": list[str], "jsonb": JsonValue}


class Input(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)


def _fields(options: tuple[Option, ...]) -> dict[str, Any]:
    """Other types are text in PostgreSQL's spelling."""
    fields: dict[str, Any] = {}
    for option in options:
        kind: Any = Literal[option.choices] if option.choices else _TYPES.get(option.type, str)
        limits: Any = {"ge": option.minimum, "le": option.maximum} if kind is int else {}
        default = "" if option.default is None else f". Default: {option.default}"
        fields[option.name] = kind | None, Field(None, description=option.help + default, **limits)
    return fields


if TYPE_CHECKING:
    JobInput = Input
else:
    StepInput = create_model(
        "StepInput",
        __base__=Input,
        id=(int | None, Field(None, description="Of a stored step, whose other options then stay")),
        **_fields(STEP_FIELDS),
    )
    JobInput = create_model(
        "JobInput",
        __base__=Input,
        __doc__="An option that is left out stays as it is. `null` sets it back to its default.",
        **_fields(JOB_OPTIONS),
        builder=(Builder | None, Field(None, description="Writes the schedule")),
        steps=(list[StepInput], Field([], max_length=MAX_STEPS, description="All, in order")),
        steps_read=(list[int], Field([], description="Refuse unless the stored steps' ids are so")),
    )


class Error(BaseModel):
    error: str
    hint: str | None = None
    code: str | None = Field(default=None, description="A SQLSTATE, or a word such as `confirm`")


class Created(BaseModel):
    id: int


class Job(BaseModel):
    id: int
    name: str | None
    owner: str
    database: str
    active: bool
    command: str | None = Field(description="Its first 500 characters")
    schedule: str | None
    timezone: str
    words: str | None = Field(description="When it runs")
    problem: str | None = Field(
        default=None, description="Why the scheduler cannot read the schedule"
    )
    next_run_at: datetime | None = None
    last_run_id: int | None = None
    last_status: str | None = None
    last_started_at: datetime | None = None
    last_duration: Seconds | None = None
    running: int = 0
    queued: int = 0
    failures_in_a_row: int | None = None
    usual_duration: Seconds | None = None
    getting_slower: bool | None = None
    obstacle: str | None = Field(default=None, description="Why no node would run it")

    @property
    def title(self) -> str:
        return self.name or f"job {self.id}"


class JobDetail(Job):
    definition: dict[str, Any] = Field(description="Its options and steps, without passwords")


class JobPage(BaseModel):
    jobs: list[Job]
    counts: dict[str, int]
    next_page: int | None


class Preview(BaseModel):
    schedule: str | None = Field(description="As given, or as the builder writes it")
    words: str | None = None
    problem: str | None = Field(default=None, description="What is wrong with the schedule")
    timezone: str | None = None
    next: list[datetime] = []
    next_in_words: str | None = None
    sql: str | None = Field(default=None, description="What saving would run")
    hides_passwords: bool = Field(default=False, description="`sql` has placeholders for them")
    incomplete: str | None = Field(default=None, description="Why it cannot be saved")
    replaces: int | None = Field(default=None, description="The job that has this name already")


class Outcome(BaseModel):
    status: str
    started_at: datetime | None
    finished_at: datetime | None
    duration: Seconds | None
    message: str | None
    sqlstate: str | None = None
    attempt: int = 1
    node: str | None = None


class StepRun(Outcome):
    name: str | None
    kind: str
    command: str
    output: str | None
    exit_status: int | None


class Run(Outcome):
    id: int
    job_id: int
    job_name: str | None
    scheduled_at: datetime | None = None
    origin: str | None = None
    calls: int | None = Field(default=None, description="Of a batch loop, so far")
    rows: int | None = None
    due_count: int | None = Field(
        default=None, description="Of a stretch of skipped or missed times"
    )
    last_scheduled_at: datetime | None = None


class RunDetail(Run):
    owner: str | None
    database: str | None
    pid: int | None
    command: str | None
    output: str | None = None
    notices: str | None = None
    attempts: list[Outcome] = []
    steps: list[StepRun] = []


class RunPage(BaseModel):
    runs: list[Run]
    next_before: int | None = Field(description="Pass it as `before` for older runs")


class Backfill(BaseModel):
    id: int
    from_time: datetime
    to_time: datetime
    total: int | None
    succeeded: int
    failed: int
    error: str | None


class Node(BaseModel):
    name: str
    host: str
    version: str
    started_at: datetime
    heartbeat_at: datetime
    alive: bool
    draining: bool
    running: int
    max_running: int
    allow: list[str]


class Difference(BaseModel):
    option: str
    before: str | None
    after: str | None


class Change(BaseModel):
    id: int
    job_id: int
    job_name: str | None
    changed_at: datetime
    changed_by: str
    action: str
    differences: list[Difference]


class ChangePage(BaseModel):
    changes: list[Change]
    next_before: int | None
