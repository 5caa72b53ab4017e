"""`lowrank` on real updates of two pretrained models: its error beside that of `entropy` and of NNC
at the same size, and its speed beside memcpy's.

NNC is ISO/IEC 15938-17, in its reference software. It gets one step for all tensors, dependent
quantization and row skipping.
"""

import argparse
import json
import subprocess
import tempfile
import timeit
from pathlib import Path

import numpy as np
from fine_tuning import STUDIES
from nncodec import nnc
from numpy.typing import NDArray
from safetensors.numpy import save_file

Update = dict[str, NDArray[np.float32]]


def real_update(name: str, seed: int) -> Update:
    """The matrices' change in one client's task, after another's."""
    study = STUDIES[name](seed)
    study.train(0, 1)
    weights = {k: v.detach() for k, v in study.model.named_parameters() if v.dim() > 1}
    before = {k: v.clone() for k, v in weights.items()}
    study.train(1, 2)
    return {k: (v - before[k]).contiguous().numpy() for k, v in weights.items()}


def measure(build: Path, file: Path, spec: str) -> dict[str, float]:
    command = [str(build / "fedpress"), "codecs", str(file), "--json", "--codec", spec]
    return dict(json.loads(subprocess.check_output(command))[0])


def memcpy_values_per_second(values: int) -> float:
    source, target = np.ones((2, values), np.float32)
    return values / min(timeit.repeat(lambda: np.copyto(target, source), number=1, repeat=5))


class Nnc:
    """Four values of its parameter `qp` double the step."""

    def __init__(self, update: Update, folder: Path) -> None:
        self._update = update
        self._file = folder / "update.nnc"
        self._norm = sum(float(np.square(values).sum()) for values in update.values())
        self._values = sum(values.size for values in update.values())
        self._results: dict[int, tuple[float, float]] = {}

    def _trip(self, qp: int) -> tuple[float, float]:
        """Returns the bits for each value, and the error."""
        if qp not in self._results:
            nnc.compress(self._update, str(self._file), qp=qp, nonweight_qp=qp, row_skipping=True)
            decoded = nnc.decompress(str(self._file))
            error = sum(float(np.square(decoded[k] - v).sum()) for k, v in self._update.items())
            self._results[qp] = 8 * self._file.stat().st_size / self._values, error / self._norm
        return self._results[qp]

    def error_at(self, bits: float) -> float:
        """Interpolated between the two steps whose sizes lie around it."""
        qp = round(2 * np.log2(self._norm / self._values)) + 4
        while self._trip(qp)[0] > bits:
            qp += 2
        while self._trip(qp - 2)[0] <= bits:
            qp -= 2
        sizes, errors = zip(self._trip(qp), self._trip(qp - 2), strict=True)
        return float(np.interp(np.log(bits), np.log(sizes), errors))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default="build")
    parser.add_argument("--only", action="append", choices=STUDIES)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()

    print("| Update | Bits | `lowrank` | `entropy` | NNC | Encode, memcpys | Decode, memcpys |")
    print("|---|---|---|---|---|---|---|")
    for name in options.only or STUDIES:
        update = real_update(name, options.seed)
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "update.safetensors")
            save_file(update, file)
            peer = Nnc(update, Path(folder))
            for bits in (0.1, 0.3):
                ours = measure(options.build, file, f"lowrank:bits={bits}")
                memcpy = memcpy_values_per_second(int(ours["values"]))
                entropy = measure(options.build, file, f"entropy:bits={bits}")
                print(
                    f"| {name} | {ours['bits_per_value']:.3f} | {ours['error']:.3f} "
                    f"| {entropy['error']:.3f} at {entropy['bits_per_value']:.3f} "
                    f"| {peer.error_at(ours['bits_per_value']):.3f} "
                    f"| {memcpy / ours['encode_values_per_second']:.0f} "
                    f"| {memcpy / ours['decode_values_per_second']:.1f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
