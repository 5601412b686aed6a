"""A loopback TCP proxy that stands between a client and a test server and breaks the link."""

import asyncio
import threading
from contextlib import suppress
from dataclasses import dataclass

from pgtick.cli.server import HOST

CHUNK = 65536


@dataclass(eq=False)
class Cut:
    """An order to cut connections that send `pattern`. `count` is how many it has cut."""

    pattern: bytes
    forward: bool
    times: int | None
    skip: int
    matches: int = 0
    count: int = 0

    def fires_on(self, earlier, data):
        """Whether `data` completes the pattern, which may begin in the `earlier` bytes."""
        window = earlier[max(0, len(earlier) - len(self.pattern) + 1) :] + data
        if self.pattern not in window:
            return False
        self.matches += 1
        turn = self.matches - self.skip
        return turn > 0 and (self.times is None or turn <= self.times)


class _Link:
    """One client's connection, and ours to the server on its behalf."""

    def __init__(self, client):
        self.client = client
        self.server = None
        self.doomed_by = None  # The Cut that waits for the server's reply.
        self.closed = False

    def close(self):
        self.closed = True
        for writer in filter(None, (self.client, self.server)):
            writer.close()


class Proxy:
    """Forwards its own `port` to a server's. It runs in a thread; call it from any other.

    `cuts` counts the connections that it has cut, for any reason.
    """

    def __init__(self, server):
        self.server = server
        self.cuts = 0
        self._orders = []
        self._links = set()
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._loop = asyncio.new_event_loop()
        self._listener = self._loop.run_until_complete(asyncio.start_server(self._serve, HOST, 0))
        self.port = self._listener.sockets[0].getsockname()[1]
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def dsn(self, db):
        """The connection string of a `db`, through this proxy and in clear text."""
        return self.server.dsn(db.name, db.role, port=self.port, sslmode="disable")

    def cut_before(self, pattern, times=1, skip=0):
        """Cut a connection instead of forwarding the bytes that hold `pattern`.

        The first `skip` matches pass. `times=None` sets no limit.
        """
        return self._order(Cut(pattern, False, times, skip))

    def cut_after(self, pattern, times=1, skip=0):
        """Forward `pattern`, then cut the connection in place of the server's next bytes.

        So a `COMMIT` has taken effect, and its client never hears of it.
        """
        return self._order(Cut(pattern, True, times, skip))

    def clear(self):
        """Withdraw the orders of `cut_before` and `cut_after`."""
        self._call(self._orders.clear)

    def cut_all(self):
        """Cut every open connection, and return how many there were. New ones still work."""
        return self._call(lambda: sum(self._cut(link) for link in self._links))

    def black_hole(self):
        """Hold all traffic, new connections and hang-ups included, as a dead network does."""
        self._call(self._flowing.clear)

    def resume(self):
        """Deliver what was held, as TCP does when a network returns."""
        self._call(self._flowing.set)

    def close(self):
        if self._loop.is_closed():
            return
        asyncio.run_coroutine_threadsafe(self._shut_down(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _order(self, cut):
        self._call(lambda: self._orders.append(cut))
        return cut

    def _call(self, function):
        async def call():
            return function()

        return asyncio.run_coroutine_threadsafe(call(), self._loop).result()

    def _cut(self, link, order=None):
        if link.closed:
            return False
        self.cuts += 1
        if order:
            order.count += 1
        link.close()
        return True

    async def _serve(self, from_client, to_client):
        link = _Link(to_client)
        self._links.add(link)
        try:
            with suppress(OSError, asyncio.CancelledError):
                await self._flowing.wait()
                from_server, link.server = await asyncio.open_connection(HOST, self.server.port)
                await asyncio.gather(
                    self._requests(link, from_client), self._replies(link, from_server)
                )
        finally:
            self._links.remove(link)
            link.close()

    async def _requests(self, link, reader):
        earlier = b""
        while data := await self._receive(link, reader):
            if link.doomed_by:
                continue
            order = next((cut for cut in self._orders if cut.fires_on(earlier, data)), None)
            if order and order.matches - order.skip == order.times:
                self._orders.remove(order)  # spent, and each one costs a search
            if order and not order.forward:
                self._cut(link, order)
                return
            link.doomed_by = order
            earlier = (earlier + data)[-1024:]
            await _send(link.server, data)
        link.close()

    async def _replies(self, link, reader):
        while (data := await self._receive(link, reader)) and not link.doomed_by:
            await _send(link.client, data)
        if link.doomed_by:
            self._cut(link, link.doomed_by)
        link.close()

    async def _receive(self, link, reader):
        data = b""
        with suppress(OSError):
            data = await reader.read(CHUNK)
        await self._flowing.wait()
        return b"" if link.closed else data

    async def _shut_down(self):
        self._listener.close()
        for link in self._links:
            link.close()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _send(writer, data):
    writer.write(data)
    with suppress(OSError):  # The reader of that side sees the hang-up.
        await writer.drain()
