"""The line fit over HTTPS without the SDK, as docs/reference/protocol.md describes it.

It takes a file from `fedpress enroll --https` for a job with TLS, and any F32 model with a tensor
"line". It declares no capabilities, so nothing is compressed. It never calls Watch, since its task
is over well within the lease; longer training would do so on a thread.
"""

import base64
import hashlib
import secrets
import ssl
import sys
import time
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import flatbuffers  # type: ignore[import-untyped]
import httpx
import numpy as np
import xxhash
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from flatbuffers.number_types import Uint8Flags, Uint32Flags  # type: ignore[import-untyped]
from flatbuffers.table import Table  # type: ignore[import-untyped]

Json = dict[str, Any]
Values = np.typing.NDArray[np.float32]
TRAINABLE, BUFFER = 0, 1
CHUNK = 65536
POINTS = np.array([[1.0, 3.0], [-1.0, -1.0]])

site = tomllib.loads(Path(sys.argv[1] if len(sys.argv) > 1 else "site.toml").read_text())
trust = ssl.create_default_context(cadata=site.get("ca"))
http = httpx.Client(base_url=site["server"], verify=trust, timeout=60)
identity: dict[str, str] = {}


def post(path: str, headers: dict[str, str] | None = None, **body: Any) -> Json:
    """Signs in when challenged. Exits at the server's verdict, and raises at a passing failure."""
    reply = http.post(path, headers=identity | (headers or {}), **body)
    if "Fedpress-Challenge" in reply.headers and not path.endswith("/SignIn"):
        sign_in(reply.headers["Fedpress-Challenge"])
        reply = http.post(path, headers=identity | (headers or {}), **body)
    is_verdict = "Fedpress-Status" in reply.headers and "Fedpress-Challenge" not in reply.headers
    if reply.is_client_error and is_verdict:
        sys.exit(reply.json()["message"])
    return dict(reply.raise_for_status().json())


def call(method: str, **request: Any) -> Json:
    return post(f"/fedpress.v1.{method}", json=request)


def sign_in(challenge: str) -> None:
    key = serialization.load_pem_private_key(site["key"].encode(), password=None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    host = http.base_url.host
    signed = key.sign(f"fedpress sign-in\n{host}\n{challenge}".encode(), ec.ECDSA(hashes.SHA256()))
    proof = {"host": host, "challenge": challenge, "signature": base64.b64encode(signed).decode()}
    token = call("Https/SignIn", certificates=site["certificate"], **proof)["token"]
    identity["Authorization"] = f"Bearer {token}"


def slot(field: int) -> int:
    """Where a FlatBuffer's vtable has the field with this position in the schema."""
    return 4 + 2 * field


def read_manifest(data: bytes) -> list[tuple[str, int]]:
    """Each tensor's name and role."""
    root = Table(data, int.from_bytes(data[:4], "little"))
    tensors = root.Offset(slot(0))
    places = (root.Vector(tensors) + 4 * i for i in range(root.VectorLen(tensors)))
    return [
        (t.String(t.Pos + t.Offset(slot(0))).decode(), t.GetSlot(slot(4), TRAINABLE, Uint8Flags))
        for t in (Table(data, root.Indirect(place)) for place in places)
    ]


def download(token: str) -> dict[int, Values]:
    """The flat values of each tensor, by its position in the manifest."""
    chunks: dict[int, list[Values]] = {}
    for piece in call("Https/ListPieces", token=token)["pieces"]:
        frame = http.get(piece["path"]).raise_for_status().content
        if hashlib.sha256(frame).hexdigest() != piece["sha256"]:
            frame = http.get(piece["path"], params={"past-the-cache": secrets.token_hex()}).content
        if hashlib.sha256(frame).hexdigest() != piece["sha256"]:
            raise ValueError("a piece has the wrong hash")
        while frame:
            size, root = np.frombuffer(frame, "<u4", 2).tolist()
            record = Table(frame, 4 + root)
            payload = record.GetVectorAsNumpy(Uint8Flags, record.Offset(slot(4)))
            tensor = record.GetSlot(slot(0), 0, Uint32Flags)
            chunks.setdefault(tensor, []).append(np.frombuffer(payload.tobytes(), "<f4"))
            frame = frame[4 + size :]
    return {tensor: np.concatenate(parts) for tensor, parts in chunks.items()}


def encode(tensor: int, values: Values) -> Iterator[bytes]:
    """Chunk records with the codec `none`, whose id of 0 is the field's default."""
    for index, start in enumerate(range(0, len(values), CHUNK)):
        payload = values[start : start + CHUNK].tobytes()
        builder = flatbuffers.Builder(len(payload) + 64)
        vector = builder.CreateByteVector(payload)
        builder.StartObject(5)
        builder.PrependUint32Slot(0, tensor, 0)
        builder.PrependUint32Slot(1, index, 0)
        builder.PrependUint64Slot(3, xxhash.xxh3_64_intdigest(payload, tensor + (index << 32)), 0)
        builder.PrependUOffsetTRelativeSlot(4, vector, 0)
        builder.FinishSizePrefixed(builder.EndObject())  # The checksum has aligned it to 8.
        yield bytes(builder.Output())


def upload(records: list[bytes], **header: Any) -> Json:
    """Sends one record at a time, which any proxy's cap lets through, and gives the receipt."""
    state = call("Https/OpenUpload", updateId=str(secrets.randbits(64)), **header)
    while "open" in state:
        at = state["open"]  # JSON leaves out what is 0.
        headers = {"Upload-Offset": at.get("offset", "0"), "Accept": "application/json"}
        state = post(at["path"], headers, content=records[int(at.get("chunks", 0))])
    return dict(state["receipt"])


def train(task: Json) -> Json:
    (learning_rate,) = task["config"]["entries"]["learning_rate"].values()
    manifest = read_manifest(base64.b64decode(task["manifest"]))
    records: list[bytes] = []
    for tensor, handed in download(task["token"]).items():
        name, role = manifest[tensor]
        values = handed
        if name == "line":
            for x, y in POINTS:
                error = values[0] * x + values[1] - y
                values = values - float(learning_rate) * error * np.array([x, 1.0])
        values = values.astype("<f4")
        records += encode(tensor, values if role == BUFFER else values - handed)
    report = {"examples": len(POINTS), "metrics": {"loss": error**2}}
    return upload(records, token=task["token"], manifestId=task["manifestId"], **report)


while True:
    try:
        answer = call("Federation/CheckIn", protocolVersion=1, waitMs=25_000)
        if "finished" in answer:
            break
        if "comeBack" in answer:
            time.sleep(answer["comeBack"].get("afterMs", 0) / 1000)
            continue
        receipt = train(answer["task"])
        print(f"round {answer['task']['round']}: {receipt['outcome']}")
        if answer["task"].get("isLast"):
            break
    except (httpx.HTTPError, ValueError) as failure:
        # Training again is cheap here. A real app keeps its update, and heeds Retry-After.
        print(f"trying again: {failure}", file=sys.stderr)
        time.sleep(1)
