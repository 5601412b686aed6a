"""`pgtick pg-cron-extension`."""

import shutil
import subprocess
from pathlib import Path
from typing import Annotated

import typer

from pgtick.cli.output import say
from pgtick.errors import UserError
from pgtick.transfer import pg_cron_extension as extension


def pg_cron_extension(
    folder: Annotated[
        Path | None,
        typer.Argument(help="The server's extension folder; by default where pg_config says"),
    ] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Delete the files again")] = False,
) -> None:
    """Write an empty extension named pg_cron, for migrations that look for it."""
    folder = folder or _extension_folder()
    if remove:
        removed = extension.remove(folder)
        say(f"The stand-in for pg_cron {'was removed from' if removed else 'is not in'} {folder}.")
    else:
        extension.write(folder)
        say(f"A stand-in for pg_cron is in {folder}. In pgtick's database, run:")
        say("  CREATE EXTENSION pg_cron;")


def _extension_folder() -> Path:
    program = shutil.which("pg_config")
    answer = program and subprocess.run([program, "--sharedir"], capture_output=True, text=True)
    if not answer or answer.returncode:
        raise UserError("pg_config is missing or failed: name the server's extension folder")
    return Path(answer.stdout.strip()) / "extension"
