import pytest

from support.ledger import LEDGER


@pytest.fixture
def pg(pg):
    pg.sql(LEDGER)
    return pg


@pytest.fixture
def own_pg(new_server, new_db):
    """`own_pg(**settings)` gives a `pg` on a server that the test may break."""

    def make(server=None, **settings):
        pg = new_db(server or new_server(**settings)).install()
        pg.sql(LEDGER)
        return pg

    return make
