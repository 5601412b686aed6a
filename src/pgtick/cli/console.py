"""`pgtick console`."""

from contextlib import suppress
from typing import Annotated, Literal

import typer
from pydantic import ValidationError

from pgtick.cli.common import Config, Dsn
from pgtick.cli.output import say, warn
from pgtick.cli.settings import load_settings
from pgtick.console.settings import ConsoleSettings, ServerSettings
from pgtick.errors import UserError


def console(
    dsn: Dsn = None,
    config: Config = None,
    port: Annotated[
        int | None, typer.Option(help="By default 8432; 0 takes any that is free")
    ] = None,
    host: Annotated[
        str | None, typer.Option(help="The address to listen on; by default 127.0.0.1")
    ] = None,
    url: Annotated[
        str | None, typer.Option(help="The address that people use, such as a proxy's")
    ] = None,
    sign_in: Annotated[
        Literal["link", "role"] | None,
        typer.Option(help="By the printed link (the default), or each as their database role"),
    ] = None,
) -> None:
    """See and manage jobs in a browser, on pgtick or on plain pg_cron."""
    from pgtick.console.serve import Listener
    from pgtick.store.connect import parse_dsn

    settings = load_settings(dsn=dsn)
    flags = {"port": port, "host": host, "url": url, "sign_in": sign_in}
    given = {name: value for name, value in flags.items() if value is not None}
    try:
        chosen = ConsoleSettings.model_validate(settings.console.model_dump() | given)
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"--{problem['loc'][0]}: {problem['msg']}") from None
    # Otherwise --dsn would be a way round a server's marks, taken by accident.
    if dsn and settings.servers:
        raise UserError("the settings name the console's servers, so it takes no --dsn")
    name = parse_dsn(settings.dsn).get("dbname") or "PostgreSQL"
    servers = {
        name: server.model_copy(update={"dsn": server.dsn or settings.dsn})
        for name, server in (settings.servers or {name: ServerSettings()}).items()
    }
    for server in servers.values():
        parse_dsn(server.dsn)

    listener = Listener(chosen, servers)
    if (chosen.url or "").startswith("http:"):
        warn("warning: without https, sign-ins cross the network in the clear")
    say(listener.link)
    with suppress(KeyboardInterrupt):
        listener.run()
