"""Sends many items to the server at once, and still tells which of them it refused."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import psycopg

from pgtick.store.connect import explain_error
from pgtick.store.schema import Connection

Item = TypeVar("Item")
Answer = TypeVar("Answer")

# SQLSTATE classes that an item's content can cause, unlike a timeout or a lost connection.
_ABOUT_CONTENT = ("22", "23", "2B", "3D", "42", "P0")


def in_bulk(
    connection: Connection,
    send: Callable[[Sequence[Item]], list[Answer]],
    items: Sequence[Item],
    blame: Callable[[Item, str], Exception],
) -> list[Answer]:
    """Give the answers in order. A batch that fails is halved until one item is left."""
    if not items:
        return []
    try:
        with connection.transaction():
            return send(items)
    except psycopg.Error as error:
        if not (error.sqlstate or "").startswith(_ABOUT_CONTENT):
            raise
        if len(items) == 1:
            raise blame(items[0], explain_error(error)) from None
    halves = items[: len(items) // 2], items[len(items) // 2 :]
    return [answer for half in halves for answer in in_bulk(connection, send, half, blame)]
