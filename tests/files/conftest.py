from textwrap import dedent

import pytest


@pytest.fixture
def apply(tmp_path):
    """`apply(pg, text, *flags)` runs `pgtick apply` on a file `jobs.yaml` with that text."""

    def run(pg, text, *flags, check=True):
        (tmp_path / "jobs.yaml").write_bytes(dedent(text).lstrip("\n").encode())
        return pg.cli("apply", "jobs.yaml", *flags, cwd=tmp_path, check=check)

    return run
