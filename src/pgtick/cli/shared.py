"""The commands for what jobs share: settings, groups, calendars and permissions."""

from datetime import date
from typing import Annotated, get_args

import typer

from pgtick.cli.common import Dsn, Json, open_database
from pgtick.cli.flags import split_lists
from pgtick.cli.output import print_fields, print_json, print_records
from pgtick.errors import UserError
from pgtick.steps.context import Capability
from pgtick.store import shared
from pgtick.store.schema import Connection

groups = typer.Typer(help="Caps on simultaneous runs over a set of jobs.", no_args_is_help=True)
calendars = typer.Typer(help="Named sets of dates on which jobs are not due.", no_args_is_help=True)
permissions = typer.Typer(help="What a role's jobs may use on a node's host.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME")]
Role = Annotated[str, typer.Argument(metavar="ROLE")]
Dates = Annotated[list[str] | None, typer.Argument(metavar="DATE", help="Such as 2030-12-25")]
Capabilities = Annotated[
    list[str], typer.Argument(metavar="WHAT", help="programs, files or network")
]


def settings(
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="The zone that new jobs get")
    ] = None,
    keep_for: Annotated[
        str | None, typer.Option(metavar="LENGTH", help="Prune runs older than this")
    ] = None,
    keep_last: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Always keep this many runs of each job")
    ] = None,
    dsn: Dsn = None,
    json: Json = False,
) -> None:
    """Show or change the installation's settings."""
    flags = {"timezone": timezone, "keep_for": keep_for, "keep_last": keep_last}
    with open_database(dsn) as connection:
        if given := {name: value for name, value in flags.items() if value is not None}:
            shared.change_settings(connection, given)
        found = shared.settings(connection)
    print_json(found) if json else print_fields(found.items())


@groups.command("list")
def list_groups(dsn: Dsn = None, json: Json = False) -> None:
    """List the groups."""
    with open_database(dsn) as connection:
        _print_groups(connection, json)


@groups.command("set")
def set_group(
    name: Name,
    max_running: Annotated[int, typer.Option(min=1, help="Most runs at once, on all nodes")],
    dsn: Dsn = None,
    json: Json = False,
) -> None:
    """Make a group, or change its cap. Jobs join it with --concurrency-group."""
    with open_database(dsn) as connection:
        shared.set_group(connection, name, max_running)
        _print_groups(connection, json)


@groups.command("remove")
def remove_group(name: Name, dsn: Dsn = None, json: Json = False) -> None:
    """Remove a group that no job is in."""
    with open_database(dsn) as connection:
        shared.remove(connection, "concurrency_group", name)
        _print_groups(connection, json)


def _print_groups(connection: Connection, json: bool) -> None:
    found = shared.groups(connection)
    columns = {"Name": "name", "Max running": "max_running", "Owner": "owner"}
    print_json(found) if json else print_records(found, columns, empty="No groups.")


@calendars.command("list")
def list_calendars(dsn: Dsn = None, json: Json = False) -> None:
    """List the calendars."""
    with open_database(dsn) as connection:
        _print_calendars(connection, json)


@calendars.command("add")
def add_dates(name: Name, dates: Dates = None, dsn: Dsn = None, json: Json = False) -> None:
    """Add dates to a calendar, which is made if need be. Jobs use it with --calendar."""
    with open_database(dsn) as connection:
        shared.add_dates(connection, name, _dates(dates or []))
        _print_calendars(connection, json)


@calendars.command("remove")
def remove_dates(name: Name, dates: Dates = None, dsn: Dsn = None, json: Json = False) -> None:
    """Remove dates from a calendar or, with no dates, the calendar itself."""
    with open_database(dsn) as connection:
        if dates:
            shared.remove_dates(connection, name, _dates(dates))
        else:
            shared.remove(connection, "calendar", name)
        _print_calendars(connection, json)


def _dates(texts: list[str]) -> list[date]:
    dates = []
    for text in split_lists(texts):
        try:
            dates.append(date.fromisoformat(text))
        except ValueError:
            raise UserError(f'"{text}" is not a date such as 2030-12-25') from None
    return dates


def _print_calendars(connection: Connection, json: bool) -> None:
    found = shared.calendars(connection)
    if json:
        print_json(found)
        return
    shown = [
        each | {"count": len(each["dates"]), "dates": list(map(str, each["dates"]))}
        for each in found
    ]
    columns = {"Name": "name", "Owner": "owner", "Count": "count", "Dates": "dates"}
    print_records(shown, columns, empty="No calendars.")


@permissions.command("list")
def list_permissions(dsn: Dsn = None, json: Json = False) -> None:
    """List the permissions. Superusers and the schema's owner need none."""
    with open_database(dsn) as connection:
        _print_permissions(connection, json)


@permissions.command("allow")
def allow(role: Role, what: Capabilities, dsn: Dsn = None, json: Json = False) -> None:
    """Let a role's jobs use these, on nodes that --allow them too."""
    with open_database(dsn) as connection:
        shared.set_permissions(connection, role, _capabilities(what), allowed=True)
        _print_permissions(connection, json)


@permissions.command("disallow")
def disallow(role: Role, what: Capabilities, dsn: Dsn = None, json: Json = False) -> None:
    """Take these away from a role."""
    with open_database(dsn) as connection:
        shared.set_permissions(connection, role, _capabilities(what), allowed=False)
        _print_permissions(connection, json)


def _capabilities(texts: list[str]) -> list[str]:
    names = split_lists(texts)
    if unknown := [name for name in names if name not in get_args(Capability)]:
        raise UserError(f'a permission is for programs, files or network, not "{unknown[0]}"')
    return names


def _print_permissions(connection: Connection, json: bool) -> None:
    found = shared.permissions(connection)
    columns = {"Role": "role", "Allowed": "capabilities"}
    print_json(found) if json else print_records(found, columns, empty="No permissions.")
