"""A device's link, as a proxy on loopback: a rate each way, a delay, and cuts.

A proxy needs no privileges and no netem. It ends each TCP connection itself, so it shows what flow
control and round trips cost a protocol, but not what slow start and lost packets cost TCP.
"""

import asyncio
import contextlib
import random
import socket
import time
from dataclasses import dataclass

PIECE_BYTES = 8192
SEGMENT_BYTES = 1448  # Ethernet's. With loopback's, a sender's kernel would buffer megabytes.
QUEUE_SECONDS = 0.1  # What the link's own buffer holds.
OUTAGE_SECONDS = 3
MODEL_BYTES = 30_000  # More than any handshake, and less than any model.


@dataclass(frozen=True)
class Shape:
    down_mbit: float
    up_mbit: float
    round_trip: float
    seconds_between_cuts: float | None = None  # The mean of an exponential distribution.


class Direction:
    """One way of a link. Its connections share the rate."""

    def __init__(self, mbit: float, delay: float) -> None:
        self._seconds_per_byte = 8 / (mbit * 1e6)
        self._delay = delay
        self._free_at = 0.0
        self.bytes = 0

    async def carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Until the sender's end, which is passed on. It counts what has arrived."""
        under_way: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(256)

        async def send() -> None:
            while piece := await reader.read(PIECE_BYTES):
                now = time.monotonic()
                self._free_at = max(now, self._free_at) + len(piece) * self._seconds_per_byte
                await under_way.put((self._free_at + self._delay, piece))
                await asyncio.sleep(self._free_at - QUEUE_SECONDS - now)
            await under_way.put((time.monotonic() + self._delay, b""))

        async def deliver() -> None:
            while True:
                due, piece = await under_way.get()
                await asyncio.sleep(due - time.monotonic())
                if not piece:
                    return writer.write_eof()
                writer.write(piece)
                self.bytes += len(piece)
                await writer.drain()

        async with asyncio.TaskGroup() as group:
            group.create_task(send())
            group.create_task(deliver())


class Link:
    """Its client dials `address`. Set `server_port` before that."""

    def __init__(self, shape: Shape, seed: str) -> None:
        self._shape = shape
        self._random = random.Random(seed)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, SEGMENT_BYTES)
        self._connections: set[asyncio.StreamWriter] = set()
        self._is_down = False
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.server_port = 0
        self.up = Direction(shape.up_mbit, shape.round_trip / 2)
        self.down = Direction(shape.down_mbit, shape.round_trip / 2)
        self.model_began: float | None = None  # When the first download began to arrive.
        self.cuts = 0

    async def run(self) -> None:
        """Until it is cancelled. No cut comes before the first model is on its way."""
        async with await asyncio.start_server(self._relay, sock=self._listener) as server:
            while self.down.bytes < MODEL_BYTES:
                await asyncio.sleep(0.005)
            self.model_began = time.monotonic()
            while mean := self._shape.seconds_between_cuts:
                await asyncio.sleep(self._random.expovariate(1 / mean))
                await self._cut()
            await server.serve_forever()

    async def _cut(self) -> None:
        self.cuts += 1
        self._is_down = True
        for writer in self._connections:
            writer.transport.abort()
        await asyncio.sleep(OUTAGE_SECONDS)
        self._is_down = False

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        ends = {writer}
        with contextlib.suppress(OSError, ExceptionGroup, asyncio.CancelledError):
            await asyncio.sleep(self._shape.round_trip)  # TCP's own handshake.
            onward = socket.socket(proto=socket.IPPROTO_TCP)
            onward.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, SEGMENT_BYTES)
            onward.connect(("127.0.0.1", self.server_port))
            from_server, to_server = await asyncio.open_connection(sock=onward)
            ends.add(to_server)
            if not self._is_down:
                self._connections |= ends
                for end in ends:
                    _spare_buffers(end.get_extra_info("socket"))
                async with asyncio.TaskGroup() as group:
                    group.create_task(self.up.carry(reader, to_server))
                    group.create_task(self.down.carry(from_server, writer))
        self._connections -= ends
        for end in ends:
            end.close()


def _spare_buffers(end: socket.socket) -> None:
    end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 * PIECE_BYTES)
    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
