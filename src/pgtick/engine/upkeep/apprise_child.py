"""A program that sends one message through apprise: JSON in, JSON out.

In the node itself, apprise would take a quarter of its memory for good, hold up its runs while
loading, log parts of URLs, and block in threads that nothing can stop.
"""

import json
import logging
import sys

import apprise


def main() -> None:
    """Prints what went wrong for each URL, or null. With no message it only checks them."""
    order = json.load(sys.stdin)
    logging.getLogger().addHandler(logging.NullHandler())
    json.dump([_send(url, order["message"]) for url in order["urls"]], sys.stdout)


def _send(url: str, message: dict[str, str] | None) -> str | None:
    service = apprise.Apprise.instantiate(url)
    if service is None:
        return "apprise does not accept its url"
    if message is None:
        return None
    if service.overflow_mode == apprise.OverflowMode.UPSTREAM:  # which may refuse a long message
        service.overflow_mode = apprise.OverflowMode.TRUNCATE
    result = apprise.Apprise(service).notify(
        message["body"], message["title"], message["type"], apprise.NotifyFormat.TEXT
    )
    if result:
        return None
    return " ".join(entry.message for entry in result.logs()) or "apprise could not send it"


if __name__ == "__main__":
    main()
