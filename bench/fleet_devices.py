"""Simulated devices, cheap enough that one process runs 100,000.

Each has a key of its own, and speaks the protocol of docs/reference/protocol.md to the HTTPS door.
They come as if through a proxy that has ended their TLS: over shared connections, and known by
their tokens.
"""

import asyncio
import base64
import json
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import flatbuffers  # type: ignore[import-untyped]
import xxhash
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

Json = dict[str, Any]
Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]

HOST = "127.0.0.1"
VALUES = 256  # In the model, as float32.
MOST_CONNECTIONS = 2000
ECDSA = ec.ECDSA(hashes.SHA256())


class UnavailableError(Exception):
    """A failure that may pass."""


@dataclass(frozen=True)
class Reply:
    status: int
    headers: dict[str, str]
    body: bytes


class Proxy:
    """Keeps connections open. A stock HTTP client would cost more CPU than the server does."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._idle: list[Connection] = []
        self._room = asyncio.Semaphore(MOST_CONNECTIONS)

    async def send(self, method: str, path: str, headers: str = "", body: bytes = b"") -> Reply:
        head = f"{method} {path} HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {len(body)}\r\n"
        async with self._room:
            try:
                return await self._exchange(f"{head}{headers}\r\n".encode() + body)
            except (OSError, asyncio.IncompleteReadError) as error:
                self.close()
                raise UnavailableError from error

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].close()

    async def _exchange(self, request: bytes) -> Reply:
        reader, writer = (
            self._idle.pop() if self._idle else await asyncio.open_connection(HOST, self._port)
        )
        headers = {"connection": "close"}
        try:
            writer.write(request)
            status, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")[:-2]
            given = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
            body = await reader.readexactly(int(given["content-length"]))
            headers = given
        finally:
            if headers.get("connection") == "close":
                writer.close()
            else:
                self._idle.append((reader, writer))
        return Reply(int(status.split()[1]), headers, body)


def update_record() -> bytes:
    """The model's one chunk, with the codec `none`."""
    payload = b"\0\0\x80\x3a" * VALUES
    builder = flatbuffers.Builder()
    vector = builder.CreateByteVector(payload)
    builder.StartObject(5)
    builder.PrependUint64Slot(3, xxhash.xxh3_64_intdigest(payload), 0)
    builder.PrependUOffsetTRelativeSlot(4, vector, 0)
    builder.FinishSizePrefixed(builder.EndObject())
    return bytes(builder.Output())


@dataclass
class World:
    """What the devices share, and what they have seen. Times are those of time.monotonic."""

    proxy: Proxy
    invitation: str
    training_seconds: float
    update: bytes = field(default_factory=update_record)
    check_ins: list[tuple[float, str]] = field(default_factory=list)  # With the job asked for.
    first_tasks: dict[tuple[str, int], float] = field(default_factory=dict)  # By job and round.
    updates: list[tuple[str, int, "Device"]] = field(default_factory=list)


class Device:
    """Does as the SDK does. One that `waits` asks for long polls, and the others ask briefly."""

    def __init__(self, world: World, job: str, waits: bool) -> None:
        self.job = job
        self.waits = waits
        self.name = ""
        self._world = world
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._certificate = ""
        self._identity = ""
        self._absence = 0.0

    async def _enrol(self) -> None:
        invitation = self._world.invitation
        public_key = self._key.public_key().public_bytes(
            serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        answer = await self._call(
            "Enrolment/Enrol",
            invitation=invitation,
            publicKey=base64.b64encode(public_key).decode(),
            signature=self._sign(f"fedpress enrolment\n{invitation}"),
        )
        self.name, self._certificate = answer["name"], answer["certificate"]

    async def live(self, on_answer: Callable[[], object]) -> None:
        """Enrols, and never ends. It calls `on_answer` after its first check-in, a brief one."""
        await self._enrol()
        answer = await self._check_in(waits=False)
        on_answer()
        while True:
            self._absence = answer.get("comeBack", {}).get("afterMs", 0) / 1000
            if "task" in answer:
                await self._train(answer["job"], answer["task"])
            await asyncio.sleep(self._absence)
            answer = await self._check_in(self.waits)

    async def _check_in(self, waits: bool) -> Json:
        """During an outage it tries for ten seconds at most, and then lets its turn pass."""
        request = {"protocolVersion": 1, "job": self.job, "waitMs": 25_000 if waits else 0}
        woke, backoff = time.monotonic(), 0.05
        while True:
            try:
                answer = await self._call("Federation/CheckIn", **request)
            except UnavailableError:
                if self._absence and time.monotonic() - woke >= min(self._absence / 8, 10):
                    await asyncio.sleep(self._absence * random.uniform(0.5, 1))
                    woke, backoff = time.monotonic(), 0.05
                await asyncio.sleep(backoff * random.uniform(0.5, 1))
                backoff = min(backoff * 1.5, 10)
            else:
                self._world.check_ins.append((time.monotonic(), self.job))
                return answer

    async def _train(self, job: str, task: Json) -> None:
        world = self._world
        world.first_tasks.setdefault((job, task["round"]), time.monotonic())
        update_id, is_trained = str(random.getrandbits(63)), False
        for backoff in (min(0.05 * 1.5**attempt, 10) for attempt in range(100)):
            try:
                if not is_trained:
                    await self._download(task)
                    await asyncio.sleep(world.training_seconds * random.uniform(0.8, 1))
                    is_trained = True
                outcome = await self._upload(task, update_id)
            except UnavailableError:
                await asyncio.sleep(backoff * random.uniform(0.5, 1))
            else:
                if outcome == "ACCEPTED":
                    world.updates.append((job, task["round"], self))
                return

    async def _download(self, task: Json) -> None:
        for piece in (await self._call("Https/ListPieces", token=task["token"]))["pieces"]:
            if (await self._world.proxy.send("GET", piece["path"])).status != 200:
                raise UnavailableError

    async def _upload(self, task: Json, update_id: str) -> str:
        state = await self._call(
            "Https/OpenUpload",
            token=task["token"],
            manifestId=task["manifestId"],
            updateId=update_id,
            examples=1,
        )
        if "open" in state:
            headers = "Upload-Offset: 0\r\nAccept: application/json\r\n"
            state = await self._post(state["open"]["path"], headers, self._world.update)
        return str(state["receipt"]["outcome"])

    def _sign(self, text: str) -> str:
        return base64.b64encode(self._key.sign(text.encode(), ECDSA)).decode()

    async def _call(self, method: str, **request: Any) -> Json:
        headers = "Content-Type: application/json\r\n"
        return await self._post(f"/fedpress.v1.{method}", headers, json.dumps(request).encode())

    async def _post(self, path: str, headers: str, body: bytes) -> Json:
        """Signs in when it is challenged."""
        reply = await self._world.proxy.send("POST", path, headers + self._identity, body)
        if challenge := reply.headers.get("fedpress-challenge"):
            self._identity = ""
            answer = await self._call(
                "Https/SignIn",
                certificates=self._certificate,
                host=HOST,
                challenge=challenge,
                signature=self._sign(f"fedpress sign-in\n{HOST}\n{challenge}"),
            )
            self._identity = f"Authorization: Bearer {answer['token']}\r\n"
            reply = await self._world.proxy.send("POST", path, headers + self._identity, body)
        if reply.status == 200:
            return dict(json.loads(reply.body))
        is_final = "fedpress-status" in reply.headers and "fedpress-challenge" not in reply.headers
        if reply.status < 500 and is_final:
            raise RuntimeError(f"the server has refused {path}: {reply.body.decode()}")
        raise UnavailableError
