"""The server itself: what it runs, setting a scheduler up, and the query page's SQL."""

from datetime import datetime
from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field

from pgtick.console.models import Input
from pgtick.console.refusal import Refusal
from pgtick.console.visit import Changing, Typed, Visit, Visiting
from pgtick.store import install, pg_cron_setup, schema, server_info, typed_sql

router = APIRouter(prefix="/api", tags=["Server"])


class Server(BaseModel):
    name: str
    environment: str
    read_only: bool


class Status(Server):
    scheduler: str
    version: str
    database: str
    timezone: str
    now: datetime
    notices: list[str]
    options: list[str] = Field(description="What a job can have here")


class PgCronState(BaseModel):
    state: Literal["not_available", "not_loaded", "not_created", "outdated", "ready"]
    database: str
    libraries: str | None = Field(description="shared_preload_libraries now")
    libraries_needed: list[str] | None = Field(description="None unless a superuser asks")
    waits_for_restart: bool


class Readiness(BaseModel):
    database: str
    major_version: int
    pgtick: Literal["not_installed", "outdated", "ready"] | None
    pg_cron: PgCronState | None


class LoadInput(Input):
    database: str = Field(description="For cron.database_name")


class QueryInput(Input):
    sql: str = Field(pattern=r"^[^\x00]*$")
    database: str | None = None


@router.get("/servers")
def list_servers(visit: Visiting) -> list[Server]:
    servers = visit.console.servers
    return [Server(name=name, **server.model_dump()) for name, server in servers.items()]


@router.get("/status")
def read_status(visit: Visiting) -> Status:
    scheduler = visit.scheduler
    return Status(
        name=visit.name,
        environment=visit.server.environment,
        read_only=visit.server.read_only,
        scheduler=scheduler.kind,
        version=scheduler.version,
        database=scheduler.database,
        timezone=scheduler.timezone,
        now=scheduler.now,
        notices=[f"{notice.title}. {notice.remedy}" for notice in scheduler.notices()],
        options=list(scheduler.options),
    )


@router.get("/databases")
def list_databases(visit: Visiting) -> list[str]:
    return server_info.databases(visit.connection)


@router.get("/setup")
def read_setup(visit: Visiting) -> Readiness:
    """A scheduler that the settings rule out is `null`."""
    info, version = visit.connection.info, visit.installed.version
    readiness = Readiness(
        database=info.dbname,
        major_version=info.server_version // 10_000,
        pgtick="ready" if version >= schema.VERSION else "outdated" if version else "not_installed",
        pg_cron=None if visit.server.scheduler == "pgtick" else _pg_cron_state(visit),
    )
    if visit.server.scheduler == "pg_cron":
        readiness.pgtick = None
    return readiness


@router.post("/setup/pgtick")
def install_pgtick(visit: Visiting, confirm: Typed = None) -> dict[str, bool]:
    visit.allow_change(confirm, visit.connection.info.dbname)
    return {"changed": install.install(visit.connection)}


@router.post("/setup/pg_cron")
def install_pg_cron(visit: Visiting, confirm: Typed = None) -> PgCronState:
    """Creates or updates the extension."""
    connection, setup = visit.pg_cron
    visit.allow_change(confirm, setup.database or connection.info.dbname)
    pg_cron_setup.create_extension(connection)
    del visit.pg_cron
    return _pg_cron_state(visit)


@router.post("/setup/pg_cron/settings")
def load_pg_cron(visit: Visiting, given: LoadInput, confirm: Typed = None) -> PgCronState:
    """Adds pg_cron to shared_preload_libraries. The server must then be restarted."""
    visit.allow_change(confirm, visit.connection.info.dbname)
    pg_cron_setup.load_at_restart(visit.connection, _known_database(visit, given.database))
    return _pg_cron_state(visit)


@router.post("/query")
def run_query(visit: Changing, given: QueryInput) -> typed_sql.Answer:
    """Any SQL counts as a change: even in a read-only transaction it can end sessions."""
    connection = visit.connect(_known_database(visit, given.database or visit.scheduler.database))
    return typed_sql.run(connection, visit.connection, given.sql, visit.console.query_seconds)


def _known_database(visit: Visit, name: str) -> str:
    if name not in list_databases(visit):
        raise Refusal(400, f'There is no database "{name}" that this role can connect to.')
    return name


def _pg_cron_state(visit: Visit) -> PgCronState:
    connection, setup = visit.pg_cron
    lacks = {
        "not_available": not setup.available,
        "not_loaded": not setup.loaded,
        "not_created": not setup.version,
        "outdated": not setup.at_least(1, 4),
    }
    planned = pg_cron_setup.libraries_after_restart(connection)
    needed = None if planned is None else pg_cron_setup.with_pg_cron(planned)
    return PgCronState.model_validate(
        {
            "state": next((state for state in lacks if lacks[state]), "ready"),
            "database": setup.database or connection.info.dbname,
            "libraries": setup.libraries,
            "libraries_needed": needed,
            "waits_for_restart": not setup.loaded and planned is not None and planned == needed,
        }
    )
