"""`pgtick demo`."""

import logging
import os
import shlex
import shutil
import sysconfig
from contextlib import ExitStack
from importlib.resources import files
from typing import Annotated

import typer

from pgtick.cli.output import say
from pgtick.cli.server import Server
from pgtick.console.settings import ConsoleSettings, ServerSettings
from pgtick.engine.settings import NodeSettings
from pgtick.store.connect import connect
from pgtick.store.install import install


def demo(
    port: Annotated[
        int, typer.Option(min=0, max=65_535, help="The console's port; by default any that is free")
    ] = 0,
) -> None:
    """Try pgtick on a throwaway server, with jobs and the console. Ctrl-C removes it all."""
    from pgtick.console.serve import Listener
    from pgtick.engine.node import run_node

    _forget_connection_variables()
    logging.basicConfig(level=logging.ERROR, format="%(levelname)s %(message)s")
    say("Starting a throwaway PostgreSQL server...")
    with ExitStack() as running:
        server = running.enter_context(Server())
        with connect(server.url) as connection:
            install(connection)
            connection.execute(files("pgtick.cli").joinpath("demo.sql").read_bytes())
        console = Listener(ConsoleSettings(port=port), {"demo": ServerSettings(dsn=server.url)})
        running.enter_context(console.in_background())
        say(f"\nConsole:  {console.link}")
        say(f"Database: {server.url}")
        say(_tour(server.url))
        status = run_node(NodeSettings(dsn=server.url, name="demo", grace=2))
    say("The demo's server is removed.")
    raise typer.Exit(status)


def _forget_connection_variables() -> None:
    """They describe the user's own server, and could lead the demo there."""
    for name in list(os.environ):
        if name.startswith("PG") and name != "PGTICK_PG_BIN":
            del os.environ[name]


def _tour(url: str) -> str:
    # "make demo" starts this from a virtual environment that the user has not activated.
    folder = shlex.quote(sysconfig.get_path("scripts"))
    path = "" if shutil.which("pgtick") else f'  export PATH={folder}:"$PATH"\n'
    return f"""
In another terminal, try:

{path}  export PGTICK_DSN={url}
  pgtick jobs
  pgtick runs sync-exchange-rates
  pgtick show purge-old-events
  pgtick run-now sales-report --wait
  psql "$PGTICK_DSN" -c "SELECT cron.schedule('hello', '2 seconds', 'SELECT 1')"

Ctrl-C stops the demo and removes its server."""
