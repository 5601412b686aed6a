"""What to tell someone whose text is no schedule: the other half of the grammar's table.

The first pattern that matches explains the text. In its problem and hint, \\1 is all that it
matched and \\2 onwards are its groups. Nothing here decides whether a text is accepted.
"""

from typing import NamedTuple

from pgtick.schedule import syntax
from pgtick.schedule.syntax import DAY, HOUR, MINUTE, MONTH, WEEKDAY, Field


class Refusal(NamedTuple):
    problem: str
    hint: str


class Mistake(NamedTuple):
    pattern: str
    problem: str
    hint: str


TOO_LONG = Refusal(f"it is longer than {syntax.MAX_LENGTH} characters", "Use ranges and steps.")
TOO_OFTEN = Refusal("the interval is under 10 milliseconds", 'Use "10 milliseconds" or more.')
TOO_RARE = Refusal("the interval is over 10 years", 'For one distant run, use "@at 2040-01-31".')
NO_SUCH_DATE = Refusal("that month has no such day", 'Write the date as in "@at 2030-01-31".')

_FIVE = "a schedule has five fields: minute, hour, day of the month, month and weekday"
_EXAMPLES = 'Use cron format, such as "5 4 * * *", or an interval, such as "10 seconds".'
_SET_ZONE = "Leave the zone out, and set the job's timezone."
_MACROS = syntax.any_of(syntax.WORDS)
_NOT_ASCII = ".*[^ -~].*"
_RETYPE = "Retype it: dashes, quotes and spaces often change when they are pasted."
_WORD = "[^ ]+"
_FIVE_WORDS = " ".join([_WORD] * 5)
_UNITS = "The units are milliseconds, seconds, minutes, hours, days and weeks"

# Whatever matches none of these has five fields.
IN_TEXT = (
    Mistake("", "it is empty", _EXAMPLES),
    Mistake(f"(?!{_FIVE_WORDS}$){_NOT_ASCII}", "it is not plain ASCII", _RETYPE),
    Mistake("[\"'`](.*)[\"'`]", "the quotes are part of the text", r'Write "\2" without quotes.'),
    Mistake("(?:cron|rate)[(](.*)[)]", "it has a wrapper", r'Write only "\2".'),
    Mistake("(.*[^ ;]) ?;", "it ends in a semicolon", r'Write "\2".'),
    Mistake("(?:cron_)?tz=.*", "a time zone is not part of a schedule", _SET_ZONE),
    Mistake(
        "@at(?: .*)?",
        "@at takes an ISO 8601 date and time in the years 1970 to 2999",
        'Write it as in "@at 2030-01-31 09:00" or "@at 2030-01-31T09:00:00Z".',
    ),
    Mistake(
        "(@every|@after)(?: .*)?", r"\2 takes an interval", rf'{_UNITS}, as in "\2 90 seconds".'
    ),
    Mistake(
        f"({_MACROS}) (.*)",
        r'\2 takes nothing after it, but "\3" follows',
        r'Write "\2" alone, or five fields such as "15 3 * * mon".',
    ),
    Mistake(f"(?:@ )?({_MACROS.replace('@', '')})", "a shortcut starts with @", r'Write "@\2".'),
    Mistake(
        "@.*",
        r"\1 is not a known shortcut",
        f"Use {', '.join(syntax.MACROS)}, @reboot, @once, @at, @every or @after.",
    ),
    Mistake("every day", "it does not say when", 'Write "@daily", or "0 3 * * *" for 03:00.'),
    Mistake("every (second|minute|hour)", 'an interval has no "every"', r'Write "1 \2".'),
    Mistake("every ([0-9].*)", 'an interval has no "every"', r'Write "\2".'),
    Mistake(
        "[0-9.]+ ?(?:mons?|months?|y|yrs?|years?)",
        "months and years differ in length",
        r'Use "@monthly", "@yearly" or five fields; "@every \1" counts 30 days to a month.',
    ),
    Mistake(
        "([0-9]+):([0-9]+)(?::[0-9]+)?",
        "it could be a time of day or an interval",
        r'Write "\3 \2 * * *" for every day at that time, or "@every \1".',
    ),
    Mistake("[0-9.]+", "the number has no unit", r'Write "\1 seconds" or "\1 minutes".'),
    Mistake(
        f"(?!{_FIVE_WORDS})(?=.*(?:sec|min|hour|day|week))[^*]*",
        "it is not an interval",
        f'{_UNITS}, each after a positive number, as in "1 minute 30 seconds".',
    ),
    Mistake(
        f"(?!{_FIVE_WORDS}$).*(?: [-,/]|[-,/] ).*",
        f"a space splits a field; {_FIVE}",
        'Close it up, as in "9-17", "1,15" or "*/5".',
    ),
    Mistake(
        f"{_FIVE_WORDS} ([a-z]+/[a-z_/-]+|utc|gmt|[+][0-9:]+)",
        r"the time zone \2 is not part of a schedule",
        _SET_ZONE,
    ),
    Mistake(
        f"{_FIVE_WORDS}(?: [0-9*?][^ ]*| [a-z][a-z][a-z](?:[-,#][^ ]*)?)(?: [0-9*][^ ]*)?",
        f"six or seven fields are ambiguous; {_FIVE}",
        'Leave out the seconds and the year. To run more often, use an interval: "10 seconds".',
    ),
    Mistake(
        f"({_FIVE_WORDS}) (.*)",
        r'"\3" follows the fifth field',
        r'Write only "\2", with commas in lists. For seconds, use an interval: "10 seconds".',
    ),
    Mistake(f"{_WORD}(?: {_WORD})?(?: {_WORD})?(?: {_WORD})?", _FIVE, _EXAMPLES),
)

_EXAMPLE_ITEMS = {
    MINUTE: "30, 0-29, */15 or 0,30",
    HOUR: "9, 9-17, */6 or 0,12",
    DAY: "1, 1-7, 1,15 or L for the last day",
    MONTH: "6, jun, jun-aug or */3",
    WEEKDAY: "1, mon-fri, mon#2 for the second Monday or 5L for the last Friday",
}
_STEP_UNITS = {MINUTE: "minutes", HOUR: "hours", DAY: "days", MONTH: "months", WEEKDAY: "days"}


def in_item(field: Field) -> list[Mistake]:
    """Explain an item of a field's list. The last pattern matches anything."""
    subject = rf"the {field.name} field, \1,"
    bounds = f"{field.low} to {field.high}"
    forms = f"Use values from {bounds}, as in {_EXAMPLE_ITEMS[field]}."
    return [
        Mistake("", f"the {field.name} field has an empty item", "Remove the extra comma."),
        Mistake(_NOT_ASCII, f"{subject} is not plain ASCII", _RETYPE),
        Mistake("[?]", f"{subject} is not one cron reads", "Write * in place of ?."),
        Mistake("[*]([0-9]+)", f"{subject} lacks a slash", r"Write */\2."),
        Mistake("[^/]+/0+", f"{subject} has a step of 0", "Use a step of 1 or more."),
        Mistake(
            f"(?:[*]|{field.value}(?:-{field.value})?)/([0-9]+)",
            f"{subject} has a step over {field.high}",
            rf'Steps count within the field. Use an interval: "@every \2 {_STEP_UNITS[field]}".',
        ),
        Mistake(
            "([0-9]+):([0-9]+)",
            f"{subject} is a time of day",
            r'The minute comes first, then the hour: "\3 \2 * * *".',
        ),
        Mistake("[0-9]+(?:-[0-9]+)?(?:/[0-9]+)?", f"{subject} is outside {bounds}", forms),
        *(
            Mistake(f"{name[:3]}[a-z]+", f"{subject} is not a known name", f"Write {name[:3]}.")
            for name in field.names
        ),
        Mistake(".*", f"{subject} is not one cron reads", forms),
    ]
