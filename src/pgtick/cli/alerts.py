"""`pgtick test-alert`."""

from typing import Annotated

import typer

from pgtick.cli.common import Config, Json
from pgtick.cli.output import print_json, say
from pgtick.errors import UserError


def test_alert(
    channel: Annotated[
        str | None, typer.Argument(help="A channel in the settings; by default all of them")
    ] = None,
    config: Config = None,
    as_json: Json = False,
) -> None:
    """Send a test alert from this host. It needs no database."""
    from pgtick.cli.settings import load_settings
    from pgtick.engine.upkeep.channels import send_test

    settings = load_settings()
    chosen = {name: c for name, c in settings.channels.items() if channel in (None, name)}
    if not settings.channels:
        raise UserError("the settings name no channel: add [channels.NAME] to pgtick.toml")
    if not chosen:
        raise UserError(f'no channel "{channel}": the settings have {", ".join(settings.channels)}')

    errors = send_test(chosen, settings.name)
    if as_json:
        print_json([{"channel": n, "sent": not e, "error": e} for n, e in errors.items()])
    else:
        for name, error in errors.items():
            say(f"{name}: not sent: {error}" if error else f"{name}: sent")
    raise typer.Exit(1 if any(errors.values()) else 0)
