"""`pgtick nodes` and `pgtick confirm-copy`."""

from pgtick.cli.common import Dsn, Json, Yes, confirm, open_database
from pgtick.cli.output import print_json, print_records, say, warn
from pgtick.store import nodes
from pgtick.store.query import Row
from pgtick.store.schema import Connection


def list_nodes(dsn: Dsn = None, json: Json = False) -> None:
    """List the nodes, with their heartbeat and load."""
    with open_database(dsn) as connection:
        found = nodes.list_nodes(connection)
        if json:
            print_json(found)
            return
        columns = {
            "Name": "name",
            "Host": "host",
            "PID": "process_id",
            "Version": "version",
            "State": "state",
            "Heartbeat": "heartbeat_at",
            "Load": "load",
            "Allows": "allow",
        }
        shown = [
            node | {"state": _state(node), "load": f"{node['running']}/{node['max_running']}"}
            for node in found
        ]
        print_records(shown, columns, empty="No nodes.")
        warn_of_standstill(connection)


def _state(node: Row) -> str:
    return "silent" if not node["alive"] else "draining" if node["draining"] else "alive"


def confirm_copy(dsn: Dsn = None, yes: Yes = False) -> None:
    """Say that this restored database is now the real one."""
    with open_database(dsn) as connection:
        database = connection.info.dbname
        if not nodes.health(connection)["unconfirmed_copy"]:
            say(f'Database "{database}" is not waiting to be confirmed.')
            return
        confirm(f'Let "{database}" catch up, and run work that reaches outside it?', yes)
        nodes.confirm_copy(connection)
        say(f'Confirmed database "{database}".')


def warn_of_standstill(connection: Connection) -> None:
    """Say what keeps jobs from running, if anything does."""
    health = nodes.health(connection)
    if not health["live_nodes"]:
        warn('No node is running: start one with "pgtick run".')
    if health["paused"]:
        warn('All jobs are paused: "pgtick resume --all" lifts that.')
    if health["unconfirmed_copy"]:
        warn('This database is a restored copy: some work waits for "pgtick confirm-copy".')
