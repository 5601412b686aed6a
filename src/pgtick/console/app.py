"""Puts the console together, and turns errors into answers."""

from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any

import psycopg
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from pgtick.console.guards import Guards
from pgtick.console.models import Error
from pgtick.console.refusal import Refusal
from pgtick.console.render import render
from pgtick.console.routes import entry, jobs, overview, pages, runs, server
from pgtick.console.visit import Console, Visiting, client_address
from pgtick.console.wording import sentence
from pgtick.errors import UserError
from pgtick.store.connect import explain_error
from pgtick.store.query import NotFound

_EXPECTED = (
    Refusal, UserError, psycopg.Error, UnicodeError, RequestValidationError,
    HTTPException,
)  # fmt: skip


def create_app(console: Console, url: str | None = None) -> FastAPI:
    app = FastAPI(
        title="pgtick console",
        version=version("pgtick"),
        openapi_url=None,
        responses={"4XX": {"model": Error, "description": "Refused"}},
    )
    app.state.console = console
    for module in (jobs, runs, overview, server, entry, pages):
        app.include_router(module.router)
    app.mount("/static", StaticFiles(packages=[("pgtick.console", "static")]))

    @app.get("/api/openapi.json", include_in_schema=False)
    def openapi(visit: Visiting) -> dict[str, Any]:
        return app.openapi()

    for kind in _EXPECTED:
        app.add_exception_handler(kind, _answer_error)
    app.middleware("http")(_follow_link)
    app.add_middleware(Guards, url=url)
    return app


async def _follow_link(
    request: Request, carry_on: Callable[[Request], Awaitable[Response]]
) -> Response:
    """Trade the printed link's token for a cookie, and take it out of the address bar."""
    token = request.query_params.get("token")
    if token is None or request.url.path != "/":
        return await carry_on(request)
    console: Console = request.app.state.console
    try:
        if not console.sessions.is_link_token(token):
            console.throttle.charge(client_address(request))
            raise Refusal(
                401, "This link is not valid. The console prints a new one at each start."
            )
    except Refusal as refusal:
        return _answer_error(request, refusal)
    response = RedirectResponse("/", 303)
    entry.start_session(console, response, {})
    return response


def _answer_error(request: Request, error: Exception) -> Response:
    refusal = _as_refusal(error)
    response: Response
    if request.url.path.startswith("/api/"):
        body = Error(error=refusal.message, hint=refusal.hint, code=refusal.code)
        response = JSONResponse(body.model_dump(), refusal.status)
    else:
        template = "sign_in" if refusal.status in (401, 429) else "error"
        response = render(request, template, None, refusal.status, refusal=refusal)
    response.headers.update(refusal.headers)
    return response


def _as_refusal(error: Exception) -> Refusal:
    match error:
        case Refusal():
            return error
        case HTTPException():
            return Refusal(error.status_code, error.detail)
        case RequestValidationError():
            # Not the default answer, which repeats the input: that may be a password.
            first = error.errors()[0]
            place = [part + 1 if isinstance(part, int) else part for part in first["loc"][1:6]]
            return Refusal(422, f"{' '.join(map(str, place)) or 'body'}: {first['msg']}")
        case UnicodeError():
            return Refusal(400, "The text is not valid Unicode.")
        case psycopg.Error():
            message, _, hint = explain_error(error).partition("\n")
            status = 503 if isinstance(error, psycopg.OperationalError) else 400
            status = 403 if error.sqlstate == "42501" else status
            return Refusal(status, sentence(message), hint or None, error.sqlstate)
    return Refusal(404 if isinstance(error, NotFound) else 400, sentence(str(error)))
