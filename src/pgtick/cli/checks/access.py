"""Checks that a node can get to the database, and to each job's."""

from importlib.metadata import version

import psycopg
from psycopg.conninfo import make_conninfo

from pgtick.cli.checks.finding import Finding, Findings, Patient, jobs
from pgtick.engine.logins import Refusal, advice, login_keywords
from pgtick.engine.run import Login
from pgtick.store import diagnosis, nodes, schema, site
from pgtick.store.connect import connect

_CONTROL_SESSIONS = 4  # of each node, beside those of its runs


def connection(patient: Patient) -> Findings:
    info = patient.connection.info
    place = f'database "{info.dbname}" at {info.host}:{info.port}, as "{info.user}"'
    if info.parameter_status("in_hot_standby") == "on":
        fix = "Connect to the primary, or list every host in the connection string."
        yield Finding("problem", f"{place}, is on a replica", fix)
    else:
        yield Finding("ok", place + (", over TLS" if patient.connection.pgconn.ssl_in_use else ""))


def pooler(patient: Patient) -> Findings:
    if site.is_transaction_pooler(patient.connection, site.DEFAULTS | patient.keywords):
        message = "this connection goes through a pooler in transaction mode: a node cannot use it"
        yield Finding("problem", message, "Connect directly, or use the pooler's session mode.")


def versions(patient: Patient) -> Findings:
    installed = schema.require_current(patient.connection)
    nodes.require_access(patient.connection)
    server = patient.connection.info.parameter_status("server_version")
    ours = version("pgtick")
    yield Finding("ok", f"pgtick {ours}, schema {installed.version}, PostgreSQL {server}")
    for name in installed.absent:
        yield Finding("warning", f'schema "{name}" is missing', 'Run "pgtick install".')
    for node in nodes.list_nodes(patient.connection):
        if node["alive"] and node["version"] != ours:
            message = f'node "{node["name"]}" runs pgtick {node["version"]}'
            yield Finding("warning", message, "Upgrade whichever is older.")


def live_nodes(patient: Patient) -> Findings:
    health = nodes.health(patient.connection)
    if names := [node["name"] for node in nodes.list_nodes(patient.connection) if node["alive"]]:
        yield Finding("ok", f"{len(names)} running: {', '.join(names)}")
    else:
        yield Finding("problem", "no node is running", 'Start one with "pgtick run".')
    if health["paused"]:
        yield Finding("problem", "all jobs are paused", 'Run "pgtick resume --all".')
    if health["unconfirmed_copy"]:
        message = "this database is a restored copy, so work that leaves it waits"
        yield Finding("problem", message, 'If it is now the real one, run "pgtick confirm-copy".')


def logins(patient: Patient) -> Findings:
    """Log in as a node on this host would, and add what the live nodes have met."""
    is_admin = diagnosis.is_admin(patient.connection)
    for refusal in diagnosis.refusals(patient.connection) if is_admin else ():
        yield Finding("problem", f'on node "{refusal["node"]}": {refusal["reason"]}')
    try:
        found, keywords = site.survey(patient.keywords, may_install=False)
    except schema.SchemaError as error:
        fix = "Run this where a node runs, with the node's settings."
        yield Finding("problem" if is_admin else "warning", f"not tried: {error}", fix)
        return
    with connect(make_conninfo(**keywords)) as control:
        for pair in diagnosis.logins(patient.connection):
            facts = diagnosis.login_facts(control, pair["owner"], pair["database"])
            if trouble := _try(patient, found, Login._make(facts)):
                yield Finding("problem", f"{jobs(pair['jobs'])}: {trouble[0]}", trouble[1])


def _try(patient: Patient, found: site.Site, login: Login) -> tuple[str, str | None] | None:
    """What is wrong, if anything, and the remedy."""
    if login.owner is None:
        return "the owner was dropped", "Set another owner, or remove the job."
    if not login.has_database:
        return f'database "{login.database}" does not exist', "Create it, or set another database."
    try:
        keywords, role = login_keywords(patient.settings, found, login)
        with connect(make_conninfo(**keywords)) as session:
            if role:
                session.execute("SELECT pg_catalog.set_config('role', %s, true)", [role])
    except Refusal as refusal:
        return f"with the settings on this host, {refusal}", None
    except psycopg.Error as error:
        reason = site.one_line(error)
        return f'"{login.owner}" cannot log in from this host: {reason}', advice(login, reason)
    return None


def headroom(patient: Patient) -> Findings:
    live = [node["max_running"] for node in nodes.list_nodes(patient.connection) if node["alive"]]
    needed = sum(runs + _CONTROL_SESSIONS for runs in live or [patient.settings.max_running])
    owner = schema.inspect(patient.connection).owner or ""
    limits = diagnosis.connection_limits(patient.connection, owner)
    free, name = min((limit["places"] - limit["taken"], limit["name"]) for limit in limits)
    message = f"nodes may need {needed} connections, and {name} leaves them {max(free, 0)}"
    if free < needed:
        yield Finding("warning", message, "Raise that limit or lower --max-running, or runs wait.")
    else:
        yield Finding("ok", message)
