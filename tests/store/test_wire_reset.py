import asyncio
import os
import signal

import psycopg
import uvloop

from pgtick.store.wire import Wire


def test_a_reset_after_last_words_ends_the_wait_for_a_reply(db):
    async def ask_a_dying_backend():
        connection = await psycopg.AsyncConnection.connect(db.dsn, autocommit=True)
        backend, wire = connection.info.backend_pid, Wire(connection)
        os.kill(backend, signal.SIGTERM)
        db.wait("SELECT count(*) = 0 FROM pg_stat_activity WHERE pid = %s", [backend])
        # The loop has not run since: it finds the FATAL and the reset that this causes together.
        await asyncio.wait_for(wire.send([b"SELECT 1"]), 10)
        return wire.closed

    assert uvloop.run(ask_a_dying_backend())
