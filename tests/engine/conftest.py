import pytest
from engine_kit import LEDGER


@pytest.fixture
def pg(pg):
    pg.sql(LEDGER)
    return pg


@pytest.fixture
def live(pg):
    """A `pg` with a node."""
    pg.node()
    return pg
