"""Alerts as a message for people."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import UTC

from pgtick.engine.upkeep.text import one_line
from pgtick.store.alerts import Alert

MOST_LISTED = 20

_HEADLINES = {
    "failure": "{job} failed",
    "recovery": "{job} has recovered",
    "missed": "{job} missed a run",
    "unknown": "{job} has a run whose outcome is unknown",
    "paused": "{job} was paused",
    "ignored_error": "{job} ignored an error",
    "no_success": "{job} has had no success for too long",
    "slow": "{job} is taking far longer than usual",
    "stuck": "{job} has no node that can run it",
    "copy": "this database is a copy",
    "test": "this is a test",
}
# Chat services call people for these even in plain text. A space of no width breaks them.
_MENTION = re.compile(r"(?<!\w)@(?=[\w&])|<(?=[!#])")


def headline(alert: Alert) -> str:
    job = f"job {alert.job_id}" if alert.job_name is None else f'job "{alert.job_name[:100]}"'
    return one_line(_HEADLINES.get(alert.kind, "{job}: " + alert.kind).format(job=job))


def compose(alerts: Sequence[Alert]) -> tuple[str, str]:
    """A title and a body. Many alerts make a digest, which lists the first of them."""
    first = alerts[0]
    if len(alerts) == 1:
        title, body = headline(first), _entry(first, None)
    else:
        kinds = Counter(alert.kind for alert in alerts).most_common()
        title = f"{len(alerts)} alerts ({', '.join(f'{kind}: {n}' for kind, n in kinds)})"
        entries = [_entry(alert, 200) for alert in alerts[:MOST_LISTED]]
        if rest := alerts[MOST_LISTED:]:
            entries.append(
                f"And {len(rest)} more: "
                f"SELECT * FROM pgtick.alert WHERE id BETWEEN {rest[0].id} AND {rest[-1].id}"
            )
        body = "\n\n".join(entries)
    source = one_line(f"pgtick ({first.database})") if first.database else "pgtick"
    return _without_mentions(f"{source}: {title}"), _without_mentions(body)


def _entry(alert: Alert, most_characters: int | None) -> str:
    facts = [f"{alert.raised_at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"]
    if alert.owner is not None:
        facts.append(f"owner {alert.owner}")
    if alert.run_id is not None:
        facts.append(f"run {alert.run_id}")
    quoted = [f"| {line}" for line in (alert.message or "")[:most_characters].splitlines()]
    return "\n".join(map(one_line, [f"{headline(alert)} ({', '.join(facts)})", *quoted]))


def _without_mentions(text: str) -> str:
    return _MENTION.sub("\\g<0>\u200b", text)
