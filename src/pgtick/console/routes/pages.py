"""The pages. Each shows what API routes give, and its script changes things through the API."""

from itertools import groupby

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from pgtick.console import builder
from pgtick.console.models import STEP_FIELDS, JobDetail, Show
from pgtick.console.render import render
from pgtick.console.routes import Id, OptionalId, PageNumber, Search, jobs, overview, runs, server
from pgtick.console.visit import Visit, Visiting
from pgtick.schedule.options import JOB_OPTIONS, Option
from pgtick.store import definitions, typed_sql
from pgtick.store.runs import Status

router = APIRouter(include_in_schema=False)

_POLICIES = tuple(
    o for o in JOB_OPTIONS if o.name not in ("name", "schedule", "command", "database", "active")
)


@router.get("/")
def job_list(
    request: Request, visit: Visiting, state: Show = "all", q: Search = "", page: PageNumber = 1
) -> HTMLResponse:
    if visit.found is None:
        return setup(request, visit)
    listed = jobs.list_jobs(visit, state, q, page)
    return render(request, "jobs", visit.scheduler, listed=listed, state=state, q=q, page=page)


@router.get("/jobs/new")
def new_job(request: Request, visit: Visiting) -> HTMLResponse:
    return _form(request, visit, None)


@router.get("/jobs/{id}/edit")
def edit_job(request: Request, visit: Visiting, id: Id) -> HTMLResponse:
    return _form(request, visit, jobs.read_job(visit, id))


@router.get("/jobs/{id}")
def job(request: Request, visit: Visiting, id: Id) -> HTMLResponse:
    job = jobs.read_job(visit, id)
    policies, backfills = [], []
    if visit.scheduler.kind == "pgtick":
        defaults, _ = definitions.defaults(visit.pgtick)
        defaults |= {"owner": job.owner, "timezone": job.timezone}
        policies = [o for o in _POLICIES if job.definition[o.name] != defaults[o.name]]
        backfills = runs.list_backfills(visit, id)
    history = runs.list_runs(visit, job=id, limit=60).runs
    values = {"job": job, "runs": history, "policies": policies, "backfills": backfills}
    return render(request, "job", visit.scheduler, 200, **values)


@router.get("/runs")
def run_list(
    request: Request,
    visit: Visiting,
    job: OptionalId = None,
    status: Status | None = None,
    q: Search = "",
    before: OptionalId = None,
) -> HTMLResponse:
    listed = runs.list_runs(visit, job, status, q, before)
    filters = {"job": job, "status": status, "q": q}
    return render(request, "runs", visit.scheduler, listed=listed, filters=filters, before=before)


@router.get("/runs/{id}")
def run(request: Request, visit: Visiting, id: Id) -> HTMLResponse:
    return render(request, "run", visit.scheduler, run=runs.read_run(visit, id))


@router.get("/timeline")
def timeline(
    request: Request, visit: Visiting, q: Search = "", page: PageNumber = 1
) -> HTMLResponse:
    found = overview.read_timeline(visit, q, page)
    return render(request, "timeline", visit.scheduler, timeline=found, q=q, page=page)


@router.get("/dependencies")
def dependencies(request: Request, visit: Visiting, job: OptionalId = None) -> HTMLResponse:
    graph = overview.read_dependencies(visit, job)
    return render(request, "dependencies", visit.scheduler, graph=graph)


@router.get("/nodes")
def nodes(request: Request, visit: Visiting) -> HTMLResponse:
    return render(request, "nodes", visit.scheduler, nodes=overview.list_nodes(visit))


@router.get("/changes")
def changes(
    request: Request, visit: Visiting, job: OptionalId = None, before: OptionalId = None
) -> HTMLResponse:
    listed = overview.list_changes(visit, job, before)
    return render(request, "changes", visit.scheduler, listed=listed, job=job, before=before)


@router.get("/query")
def query(request: Request, visit: Visiting, job: OptionalId = None) -> HTMLResponse:
    """With `job`, it holds that job's command."""
    given = {} if job is None else jobs.read_job(visit, job).definition
    return render(
        request,
        "query",
        visit.scheduler,
        sql=given.get("command") or "",
        database=given.get("database", visit.scheduler.database),
        databases=server.list_databases(visit),
        max_rows=typed_sql.MAX_ROWS,
    )


@router.get("/setup")
def setup(request: Request, visit: Visiting) -> HTMLResponse:
    ready, databases = server.read_setup(visit), server.list_databases(visit)
    return render(request, "setup", visit.found, ready=ready, databases=databases)


def _form(request: Request, visit: Visit, job: JobDetail | None) -> HTMLResponse:
    scheduler = visit.scheduler
    has_more, role = scheduler.kind == "pgtick", scheduler.connection.info.user
    defaults, step_defaults = definitions.defaults(visit.pgtick) if has_more else ({}, {})
    blank = defaults | {"name": "", "command": "", "database": scheduler.database, "active": True}
    return render(
        request,
        "form",
        scheduler,
        job=job,
        values=job.definition if job else blank,
        defaults=defaults | ({"owner": role, "timezone": scheduler.timezone} if job else {}),
        step_defaults=step_defaults,
        builder=builder.reopen(job.schedule or "") if job else builder.Builder(),
        databases=server.list_databases(visit),
        sections=_sections(_POLICIES) if has_more else {},
        step_sections=_sections(STEP_FIELDS),
    )


def _sections(options: tuple[Option, ...]) -> dict[str, list[Option]]:
    return {name: list(group) for name, group in groupby(options, lambda option: option.section)}
