"""Signing in and out."""

import psycopg
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from pgtick.console.models import Input
from pgtick.console.refusal import Refusal
from pgtick.console.signin import SESSION_SECONDS, Login
from pgtick.console.visit import Console, ServerName, Token, client_address, log_in

router = APIRouter(prefix="/api", tags=["Signing in"])

# With no role or password, or one that a NUL cuts short, libpq would use the console's own.
_FILLED_IN = r"^[^\x00]+$"


class Credentials(Input):
    role: str = Field(pattern=_FILLED_IN, max_length=63)
    password: str = Field(pattern=_FILLED_IN)


class SignedIn(BaseModel):
    token: str = Field(description="For the header `Authorization: Bearer`")


@router.post("/sign-in")
def sign_in(
    request: Request,
    response: Response,
    given: Credentials,
    token: Token,
    server: ServerName = None,
) -> SignedIn:
    """As a database role, where the console runs with `--sign-in role`."""
    console: Console = request.app.state.console
    if console.sessions.link_token is not None:
        raise Refusal(401, "Open the link that the console printed when it started.")
    name, login = console.server_named(server), Login(given.role, given.password)
    keys = client_address(request), f"role {name} {given.role}"
    console.throttle.charge(*keys)
    try:
        log_in(console.servers[name], login).close()
    except psycopg.OperationalError:
        # The server's own words would tell a stranger its address, and which roles exist.
        raise Refusal(401, "The role or password is wrong, or the server is down.") from None
    console.throttle.refund(*keys)
    earlier = console.sessions.find(token)
    console.sessions.end(token)
    logins = (earlier.logins if earlier else {}) | {name: login}
    return SignedIn(token=start_session(console, response, logins))


@router.post("/sign-out")
def sign_out(request: Request, response: Response, token: Token) -> dict[str, str]:
    console: Console = request.app.state.console
    console.sessions.end(token)
    response.delete_cookie(console.cookie)
    return {}


def start_session(console: Console, response: Response, logins: dict[str, Login]) -> str:
    token = console.sessions.start(logins)
    response.set_cookie(
        console.cookie, token, SESSION_SECONDS, secure=console.https, httponly=True, samesite="lax"
    )
    return token
