"""Installs, upgrades and removes the schema."""

import re
from contextlib import suppress

from psycopg import errors, sql

from pgtick.store import schema
from pgtick.store.schema import DIALECT_MARK, DIALECTS, VERSION, Connection, Installed, SchemaError

_LOCK = int.from_bytes(b"pgtick")
_NOTHING = Installed(0, None, (), ())

# What DROP SCHEMA CASCADE reaches, less the mere parts of other things (indexes, row types). Each
# comes with the qualified name of the table, type or function that it is, or that it belongs to.
_DEPENDENTS = """
    WITH RECURSIVE reached (classid, objid, objsubid, is_part) AS (
        SELECT tableoid, oid, 0, true FROM pg_namespace WHERE nspname::text = ANY (%s)
        UNION
        SELECT d.classid, d.objid, d.objsubid, d.deptype <> 'n'
        FROM reached r JOIN pg_depend d ON (d.refclassid, d.refobjid) = (r.classid, r.objid)
        WHERE r.objsubid IN (0, d.refobjsubid)
    )
    SELECT DISTINCT
        CASE a.type WHEN 'cast' THEN a.object_names || a.object_args
                    ELSE ARRAY[array_to_string(a.object_names[1:2], '.')] END,
        CASE WHEN a.type = 'rule' AND a.object_names[3] = '_RETURN'
             THEN format('view %%I.%%I', a.object_names[1], a.object_names[2])
             ELSE pg_describe_object(classid, objid, objsubid) END
    FROM (SELECT classid, objid, objsubid FROM reached GROUP BY 1, 2, 3 HAVING NOT bool_or(is_part))
        AS whole, pg_identify_object_as_address(classid, objid, objsubid) AS a
    ORDER BY 2
"""
# Types that a dialect has put outside its schema. One that people still use stays.
_STRAY_TYPES = """
    SELECT oid::regtype::text FROM pg_type
    WHERE typtype = 'e' AND obj_description(oid, 'pg_type') = %s AND pg_has_role(typowner, 'USAGE')
"""


def install(connection: Connection) -> bool:
    """Bring the schema up to date, in one transaction. False if it was so already."""
    if not _has_work(schema.inspect(connection)):
        return False
    with connection.transaction():
        _lock(connection)
        installed = schema.inspect(connection)
        if not _has_work(installed):
            return False
        try:
            connection.execute(_script(installed).encode())
        except errors.InsufficientPrivilege as error:
            who = f'role "{installed.owner}"' if installed.owner else "the database's owner"
            raise SchemaError(
                f"cannot install pgtick ({error.diag.message_primary}): "
                f'run "pgtick install" as {who}'
            ) from None
        except errors.DuplicateSchema as error:
            raise SchemaError(
                f"cannot install pgtick: {error.diag.message_primary}, and pgtick did not make it; "
                "rename or drop it first"
            ) from None
    return True


def script(installed: Installed | None = None) -> str:
    """What `install` would run, for psql. By default, on a database that has none of it."""
    installed = installed or _NOTHING
    schema.refuse_newer(installed.version)
    start = f"version {installed.version}" if installed.version else "nothing"
    return (
        f"-- Brings pgtick's schema from {start} to version {VERSION}.\n"
        f"BEGIN;\nDO $$ BEGIN PERFORM pg_catalog.pg_advisory_xact_lock({_LOCK}); END $$;\n"
        f"{_script(installed)}\nCOMMIT;\n"
    )


def others_objects(connection: Connection) -> list[str]:
    """What users made in pgtick's schemas, or on top of them: `uninstall` would drop it too."""
    installed = _require_installed(connection)
    # Ours are those that the installer names.
    ours = set(re.findall(r"\b\w+\.\w+", _script(_NOTHING).lower()))
    found = connection.execute(_DEPENDENTS, [["pgtick", *installed.dialects]])
    return [description for names, description in found if ours.isdisjoint(names)]


def uninstall(connection: Connection, *, cascade: bool = False) -> None:
    """Drop pgtick's schemas, with every job and all history."""
    with connection.transaction():
        _lock(connection)
        check_removable(connection, cascade=cascade)
        for name in (*schema.inspect(connection).dialects, "pgtick"):
            connection.execute(sql.SQL("DROP SCHEMA {} CASCADE").format(sql.Identifier(name)))
        for (name,) in connection.execute(_STRAY_TYPES, [DIALECT_MARK]).fetchall():
            with suppress(errors.DependentObjectsStillExist), connection.transaction():
                connection.execute(sql.SQL("DROP TYPE {}").format(sql.SQL(name)))


def check_removable(connection: Connection, *, cascade: bool) -> None:
    _require_installed(connection)
    connection.execute("SELECT pgtick._require_admin('uninstall it')")
    if running := connection.execute("SELECT name FROM pgtick.node WHERE alive").fetchone():
        raise SchemaError(f'node "{running[0]}" is running: stop every node first')
    if not cascade and (others := others_objects(connection)):
        listed = "".join(f"\n  {description}" for description in others)
        raise SchemaError(
            f"these are not pgtick's, but would be dropped with it:{listed}\n"
            "Move or drop them first, or pass --cascade."
        )


def _require_installed(connection: Connection) -> Installed:
    installed = schema.inspect(connection)
    if not installed.version:
        raise SchemaError(f'pgtick is not installed in database "{connection.info.dbname}"')
    schema.refuse_newer(installed.version)
    return installed


def _lock(connection: Connection) -> None:
    # Whoever waits here must see what the winner of the race has committed.
    connection.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
    connection.execute("SELECT pg_catalog.pg_advisory_xact_lock(%s)", [_LOCK])


def _has_work(installed: Installed) -> bool:
    schema.refuse_newer(installed.version)
    return installed.version < VERSION or bool(installed.absent)


def _script(installed: Installed) -> str:
    from pgtick.store.script import render  # Jinja2 is slow to load, and most starts need none

    return render(installed.version, [name for name in DIALECTS if name not in installed.foreign])
