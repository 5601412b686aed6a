"""An empty extension named pg_cron, for migrations that create it or look for it."""

import re
from pathlib import Path

from pgtick.errors import UserError

_MARK = "A stand-in for pg_cron: pgtick runs the jobs"
_FILES = {
    # It needs no superuser, since its script does nothing that its caller could not.
    "pg_cron.control": f"""\
comment = '{_MARK}'
default_version = '1.6'
relocatable = true
superuser = false
""",
    "pg_cron--1.6.sql": f"""\
-- {_MARK}. It owns no object, so dropping it loses nothing.
DO $$
BEGIN
    IF pg_catalog.to_regnamespace('pgtick') IS NULL THEN
        RAISE 'this pg_cron is a stand-in for pgtick, which is not in this database'
            USING HINT = 'Run "pgtick install" first.';
    END IF;
END $$;
""",
}


def write(folder: Path) -> None:
    """Put the files in a server's `extension` folder."""
    if not (folder / "plpgsql.control").exists():
        raise UserError(f"{folder} is not a server's extension folder: it has no plpgsql.control")
    ours = _our_files(folder)
    for name, text in _FILES.items():
        with (folder / name).open("w" if folder / name in ours else "x", encoding="utf-8") as file:
            file.write(text)
        (folder / name).chmod(0o644)


def remove(folder: Path) -> bool:
    """False if the files were not there."""
    ours = _our_files(folder)
    for path in ours:
        path.unlink()
    return bool(ours)


def _our_files(folder: Path) -> list[Path]:
    paths = sorted(p for p in folder.iterdir() if re.match(r"pg_cron(\.control|--)", p.name))
    for path in paths:
        if path.is_symlink() or _MARK.encode() not in path.read_bytes():
            raise UserError(f"{path} is the real pg_cron's, so nothing was changed")
    return paths
