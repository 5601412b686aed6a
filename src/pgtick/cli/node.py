"""`pgtick run`."""

from typing import Annotated

import typer

from pgtick.cli.common import Config, Dsn
from pgtick.cli.logs import start_logging
from pgtick.cli.settings import Settings, load_settings
from pgtick.engine.settings import NodeSettings
from pgtick.engine.upkeep.settings import UpkeepSettings
from pgtick.steps.context import Host
from pgtick.store.connect import parse_dsn


def run(
    dsn: Dsn = None,
    config: Config = None,
    name: Annotated[
        str | None, typer.Option(help="This node's name; by default the host's")
    ] = None,
    max_running: Annotated[
        int | None, typer.Option(help="Most runs at once; by default 32")
    ] = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="LIST", help="What jobs may use on this host: programs,files,network"),
    ] = None,
    folders: Annotated[
        list[str] | None,
        typer.Option(metavar="LIST", help="The folders that jobs may read and write"),
    ] = None,
    owners: Annotated[
        list[str] | None,
        typer.Option(metavar="LIST", help="Also run these roles' jobs, without being a member"),
    ] = None,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serve health checks and metrics")
    ] = None,
    grace: Annotated[
        str | None,
        typer.Option(metavar="SECONDS", help="Time that runs get after SIGTERM; by default 30"),
    ] = None,
    default_timeout: Annotated[
        str | None, typer.Option(metavar="SECONDS", help="For jobs that set no timeout")
    ] = None,
    default_step_timeout: Annotated[
        str | None, typer.Option(metavar="SECONDS", help="For steps that set no timeout")
    ] = None,
    ping_url: Annotated[
        str | None, typer.Option(metavar="URL", help="A dead-man switch to call while healthy")
    ] = None,
    log_format: Annotated[
        str | None, typer.Option(metavar="text|json", help="By default text")
    ] = None,
    log_level: Annotated[
        str | None, typer.Option(metavar="LEVEL", help="debug, info (default), warning or error")
    ] = None,
) -> None:
    """Start a node, which runs jobs until it is stopped."""
    settings = load_settings(
        dsn=dsn,
        name=name,
        max_running=max_running,
        allow=_joined(allow),
        folders=_joined(folders),
        owners=_joined(owners),
        listen=listen,
        grace=grace,
        default_timeout=default_timeout,
        default_step_timeout=default_step_timeout,
        ping_url=ping_url,
        log_format=log_format,
        log_level=log_level and log_level.lower(),
    )
    parse_dsn(settings.dsn)
    start_logging(settings.log_format, settings.log_level)

    from pgtick.engine.node import run_node

    raise typer.Exit(run_node(node_settings(settings)))


def node_settings(settings: Settings) -> NodeSettings:
    from pgtick.engine.upkeep import channels

    channels.check(settings.channels)
    return NodeSettings(
        dsn=settings.dsn,
        name=settings.name,
        max_running=settings.max_running,
        grace=settings.grace,
        owners=settings.owners,
        logins=settings.logins,
        default_timeout=settings.default_timeout,
        default_step_timeout=settings.default_step_timeout,
        host=Host(
            allow=frozenset(settings.allow),
            folders=tuple(folder.absolute() for folder in settings.folders),
            secrets=settings.secrets,
            services=settings.services,
        ),
        upkeep=UpkeepSettings(
            listen=settings.listen,
            channels=settings.channels,
            slow_after=settings.slow_after,
            stuck_after=settings.stuck_after,
            ping_url=settings.ping_url,
            ping_every=settings.ping_every,
        ),
    )


def _joined(repeated: list[str] | None) -> str | None:
    return ",".join(repeated) if repeated else None
