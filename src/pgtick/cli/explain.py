"""`pgtick explain`. It needs no database, and imports neither a driver nor the settings."""

from datetime import UTC, datetime
from typing import Annotated, Literal

import typer

from pgtick.cli.common import Json
from pgtick.cli.output import print_json, say
from pgtick.errors import UserError
from pgtick.schedule import clock
from pgtick.schedule.grammar import Cron, Interval, Once, parse
from pgtick.schedule.timing import Timing
from pgtick.schedule.words import describe


def explain(
    schedule: Annotated[
        str, typer.Argument(metavar="SCHEDULE", help="In quotes, such as '0 3 * * 1-5'")
    ],
    timezone: Annotated[str, typer.Option(metavar="ZONE", help="Zone of the schedule")] = "UTC",
    after: Annotated[
        str | None, typer.Option(metavar="ISO", help="Count from this instant; by default now")
    ] = None,
    count: Annotated[int, typer.Option(min=0, max=10_000, help="How many due times")] = 5,
    day_rule: Annotated[
        Literal["either", "both"], typer.Option(help="Which of day and weekday must match")
    ] = "either",
    json: Json = False,
) -> None:
    """Say what a schedule means, and when it is next due."""
    parsed, zone = parse(schedule, day_rule), clock.zone(timezone)
    start = datetime.now(UTC) if after is None else _instant(after, timezone)
    timing = Timing(schedule, timezone, day_rule, since=start)
    on_the_clock = isinstance(parsed, Cron) or (
        isinstance(parsed, Interval) and not parsed.from_start
    )
    due = timing.next_after(start) if on_the_clock else timing.first()
    times: list[datetime] = []
    while due and due >= start and len(times) < count:
        times.append(due.astimezone(zone))
        due = timing.next_after(due)

    if json:
        print_json({"words": describe(parsed), "next": times})
        return
    say(describe(parsed))
    for time in times:
        say(f"  {time:%a} {time.isoformat(' ')}")
    if count and not times and isinstance(parsed, Once):
        say("That time has passed.")
    elif count and not times and on_the_clock:
        say("It never fires.")


def _instant(text: str, timezone: str) -> datetime:
    try:
        given = datetime.fromisoformat(text.strip())
    except ValueError:
        given = None
    if given is None or not 1900 <= given.year < 9000:
        raise UserError(
            f'--after must be an instant such as 2030-01-31T09:00Z, from 1900 on, not "{text}"'
        )
    return given.replace(tzinfo=given.tzinfo or clock.zone(timezone)).astimezone(UTC)
