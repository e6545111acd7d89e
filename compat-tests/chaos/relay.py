"""The process behind `chaos.network`. Each line on its control connection sets one link: `port target_port state`."""

import asyncio
import contextlib
import sys

_LOOPBACK = "127.0.0.1"
_CHUNK_BYTES = 1 << 18


class _Link:
    def __init__(self) -> None:
        self._target_port, self._is_cut = 0, False
        self._flowing = asyncio.Event()
        self._ends: set[asyncio.StreamWriter] = set()

    def set(self, target_port: int, state: str) -> None:
        if state == "cut" or target_port != self._target_port:
            for end in self._ends:
                end.transport.abort()
        self._target_port, self._is_cut = target_port, state == "cut"
        if state == "stalled":
            self._flowing.clear()
        else:
            self._flowing.set()

    async def serve(self, from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError), contextlib.closing(to_client):
            if not self._is_cut:
                from_server, to_server = await asyncio.open_connection(_LOOPBACK, self._target_port)
                await asyncio.gather(self._pump(from_client, to_server), self._pump(from_server, to_client))

    async def _pump(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        self._ends.add(sink)
        with contextlib.suppress(OSError):
            while not self._is_cut and (chunk := await source.read(_CHUNK_BYTES)):
                await self._flowing.wait()
                sink.write(chunk)
                await sink.drain()
        await self._flowing.wait()
        self._ends.remove(sink)
        sink.close()


async def _obey(control_port: int) -> None:
    orders, answers = await asyncio.open_connection(_LOOPBACK, control_port)
    links: dict[str, _Link] = {}
    async for line in orders:
        port, target_port, state = line.decode().split()
        if port not in links:
            links[port] = _Link()
            await asyncio.start_server(links[port].serve, _LOOPBACK, int(port))
        links[port].set(int(target_port), state)
        answers.write(b"\n")


if __name__ == "__main__":
    asyncio.run(_obey(int(sys.argv[1])))
