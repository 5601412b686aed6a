"""pg_timetable's /startchain and /stopchain. Any node that listens serves the other two routes."""

import asyncio
import re
from functools import partial
from hmac import compare_digest

import psycopg

from pgtick.engine.upkeep.web import Request, Response, Route
from pgtick.store import chains

_WAIT_FOR_DATABASE = 10


def routes(token: str | None) -> dict[str, Route]:
    return {f"/{verb}chain": partial(_answer, verb, token) for verb in ("start", "stop")}


async def _answer(verb: str, token: str | None, request: Request) -> Response:
    if not token:
        return Response(403, "this node has no token: start it with PGTT_RESTTOKEN set\n")
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not compare_digest(given.encode("latin-1"), token.encode()):
        return Response(401, "send the node's token as: Authorization: Bearer TOKEN\n")
    if request.method not in ("GET", "POST"):
        return Response(405, "use POST or GET\n")
    if not re.fullmatch("[0-9]{1,18}", chain := request.query.get("id", "")):
        return Response(400, f"give a chain's number: /{verb}chain?id=1\n")
    try:
        async with asyncio.timeout(_WAIT_FOR_DATABASE), request.node.database() as connection:
            if verb == "start":
                refusal = await chains.start(connection, int(chain), request.node.name)
            else:
                refusal = await chains.stop(connection, int(chain))
    except (TimeoutError, psycopg.OperationalError):
        return Response(503, "the database did not answer\n")
    return Response(400, f"{refusal}\n") if refusal else Response(200, "ok\n")
