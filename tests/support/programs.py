"""Programs and extensions that some tests need and some machines cannot have."""

import os
import shutil

import pytest

from pgtick.cli.server import find_binaries


def require_program(name):
    """The path of a program. Without it the test is skipped, or fails when CI=true."""
    folders = [str(find_binaries()), os.environ.get("PATH", os.defpath), "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join(folders)) or _unavailable(name)


def require_extension(server, name):
    """Skip the test, or fail it when CI=true, unless the server's PostgreSQL has an extension."""
    if not server.sql("SELECT FROM pg_available_extensions WHERE name = %s", [name]):
        _unavailable(f"the extension {name} for PostgreSQL {server.major}")


def _unavailable(what):
    if os.environ.get("CI") == "true":
        pytest.fail(f"{what} is not installed, and CI must run every test", pytrace=False)
    pytest.skip(f"{what} is not installed")
