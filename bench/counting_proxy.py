"""A proxy on loopback that counts every TCP payload byte between clients and their server."""

import asyncio
from typing import Self


class CountingProxy:
    """Lets no client through until all have come, so that none has a head start."""

    def __init__(self, server: str, clients: int) -> None:
        self._server_port = int(server.rpartition(":")[2])
        self._clients = clients
        self._relays: list[asyncio.Task[None]] = []
        self._writers: list[asyncio.StreamWriter] = []
        self._all_here = asyncio.Event()
        self.bytes_up = 0
        self.bytes_down = 0

    @property
    def bytes_moved(self) -> int:
        return self.bytes_up + self.bytes_down

    async def __aenter__(self) -> Self:
        self._listener = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._listener.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, failure: object, *_: object) -> None:
        """The counts are whole after this."""
        self._listener.close()
        if not failure:
            await asyncio.gather(*self._relays)

    async def cut(self) -> int:
        """Ends the open connections, and returns the bytes of all so far."""
        await asyncio.sleep(0.5)  # For what follows an answer, such as an acknowledgement.
        for writer in self._writers:
            writer.close()
        await asyncio.gather(*self._relays)
        await asyncio.sleep(0.5)  # The client notices.
        return self.bytes_moved

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writers.append(writer)
        self._relays.append(asyncio.create_task(self._relay(reader, writer)))
        if len(self._relays) == self._clients:
            self._all_here.set()

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await self._all_here.wait()
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._server_port)
        up, down = await asyncio.gather(_copy(reader, to_server), _copy(from_server, writer))
        self.bytes_up += up
        self.bytes_down += down


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> int:
    """Returns how many bytes there were."""
    count = 0
    try:
        while data := await reader.read(1 << 20):
            count += len(data)
            writer.write(data)
            await writer.drain()
    except ConnectionError:
        pass  # Either side may hang up once the job is finished.
    writer.close()
    return count
