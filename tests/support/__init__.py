"""Real servers, databases and processes for the tests. The fixtures are in conftest.py."""

from support.database import Database, Sandbox
from support.pgbouncer import PgBouncer
from support.processes import PGTICK, Node, clean_env, run_pgtick
from support.programs import require_extension, require_program
from support.proxy import Proxy
from support.servers import LocalServer, Replica
from support.waiting import wait_for

__all__ = [
    "PGTICK",
    "Database",
    "LocalServer",
    "Node",
    "PgBouncer",
    "Proxy",
    "Replica",
    "Sandbox",
    "clean_env",
    "require_extension",
    "require_program",
    "run_pgtick",
    "wait_for",
]
