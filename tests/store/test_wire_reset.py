import asyncio
import os
import signal

import psycopg
import uvloop

from pgtick.store.wire import Wire


def test_a_connection_that_is_reset_ends_the_wait_for_its_reply(new_server, new_db):
    db = new_db(new_server())

    async def ask_a_dying_backend():
        connection = await psycopg.AsyncConnection.connect(db.dsn, autocommit=True)
        backend, wire = connection.info.backend_pid, Wire(connection)
        os.kill(backend, signal.SIGSTOP)
        reply = wire.send([b"SELECT 1"])
        os.kill(backend, signal.SIGKILL)  # with input unread, which makes the kernel send a reset
        await asyncio.wait_for(reply, 10)
        return wire.closed

    assert uvloop.run(ask_a_dying_backend())
