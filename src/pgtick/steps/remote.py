"""Decides how a step may log in to another server."""

from psycopg import ProgrammingError
from psycopg.conninfo import conninfo_to_dict

from pgtick.steps.context import StepContext, StepError

_BESIDE_SERVICE = frozenset({"service", "application_name", "connect_timeout"})

# None of these names a file of the node's or picks a credential.
_PLAIN = _BESIDE_SERVICE | {
    "channel_binding",
    "client_encoding",
    "dbname",
    "host",
    "hostaddr",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "load_balance_hosts",
    "options",
    "password",
    "port",
    "sslmode",
    "sslnegotiation",
    "sslsni",
    "target_session_attrs",
    "tcp_user_timeout",
    "user",
}

# The server must ask for the password, so trust, peer, GSS and the node's certificate are no way
# in. With a password given, libpq reads no password file.
_PASSWORD_ONLY = {
    "require_auth": "password,md5,scram-sha-256",
    "sslcertmode": "disable",
    "gssencmode": "disable",
}


def connection_parameters(text: str, context: StepContext) -> dict[str, str]:
    """Turn a step's connection string or URL into libpq's parameters, or raise StepError."""
    context.require("network")
    given = _parse(text, "the connection string")
    return _service(given, context) if "service" in given else _inline(given)


def connection_problem(text: str) -> str | None:
    """Why no node would take this connection string, whatever its settings."""
    try:
        if "service" not in (given := _parse(text, "the connection string")):
            _inline(given)
    except StepError as error:
        return str(error)
    return None


def _parse(text: str, what: str) -> dict[str, str]:
    try:
        return {key: str(value) for key, value in conninfo_to_dict(text).items()}
    except ProgrammingError:
        # libpq's message quotes the text, password included.
        raise StepError(
            f"{what} is malformed or has an unknown keyword: write keyword=value pairs, with "
            "single quotes round a value that has spaces, or a postgresql:// URL"
        ) from None


def _service(given: dict[str, str], context: StepContext) -> dict[str, str]:
    if extra := sorted(given.keys() - _BESIDE_SERVICE):
        raise StepError(f"a service cannot be combined with {', '.join(extra)}")
    name = given.pop("service")
    service = context.host.services.get(name)
    if service is None or context.owner not in service.roles:
        raise StepError(
            f'this node has no service "{name}" for role "{context.owner}": '
            f"list the role under [services.{name}] in the node's settings"
        )
    if service.connection is None:
        return {"service": name} | given
    return _parse(service.connection, f'the connection of service "{name}"') | given


def _inline(given: dict[str, str]) -> dict[str, str]:
    plain = _PLAIN | {"sslrootcert"} if given.get("sslrootcert") == "system" else _PLAIN
    instead = "or name a service in the node's settings and use service=NAME"
    if extra := sorted(given.keys() - plain):
        raise StepError(f"a connection string cannot set {', '.join(extra)}: drop it, {instead}")
    present = {key for key, value in given.items() if value}
    if "hostaddr" in present:
        present.add("host")
    if missing := [key for key in ("host", "user", "password") if key not in present]:
        raise StepError(f"the connection string has no {' or '.join(missing)}: add it, {instead}")
    if "@" in given.get("host", "")[1:] or not set(given.get("port", "")) <= set("0123456789,"):
        # Part of a password has been read as the address, and libpq's error would show it.
        raise StepError(
            "the connection string has a malformed host or port: "
            "in a URL's password, write @ as %40 and / as %2F"
        )
    # The node's own PGHOSTADDR, PGPORT and the like describe a different server.
    unset = {"host": "", "hostaddr": "", "port": "5432", "dbname": given["user"], "options": ""}
    return unset | given | _PASSWORD_ONLY
