"""NVIDIA FLARE's side of the speed benchmark: its FedAvg in its simulator, which has no TLS.

This process is the server. The simulator gives each client a process, which dials it on loopback.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
from nvflare import FedJob
from nvflare.apis.executor import Executor
from nvflare.app_common.abstract.fl_model import FLModel, MetaKey, ParamsType
from nvflare.app_common.decomposers import numpy_decomposers
from nvflare.app_common.utils.fl_model_utils import FLModelUtils
from nvflare.app_common.workflows.fedavg import FedAvg
from nvflare.private.fed.app.simulator.simulator_runner import SimulatorRunner
from safetensors.numpy import load_file, save_file
from workload import examples_of, step_of

numpy_decomposers.register()
FOLDER = Path.cwd()  # The simulator moves elsewhere.


class AnnouncingFedAvg(FedAvg):  # type: ignore[misc]
    def load_model(self) -> Any:
        return FLModel(ParamsType.FULL, params=load_file(FOLDER / "first.safetensors"))

    def save_model(self, model: Any) -> None:
        print(f"round {self.current_round + 1}/", flush=True)
        if self.current_round + 1 == self.num_rounds:
            sys.stdin.read()  # Until it has been measured.
            save_file(model.params, FOLDER / "last.safetensors")


class Client(Executor):  # type: ignore[misc]
    def execute(self, task_name: str, shareable: Any, fl_ctx: Any, abort_signal: Any) -> Any:
        number = int(fl_ctx.get_identity_name().removeprefix("site-")) - 1
        task = FLModelUtils.from_shareable(shareable)
        step = np.float32(step_of(number, task.current_round + 1))
        trained = {name: values + step for name, values in task.params.items()}
        meta = {MetaKey.NUM_STEPS_CURRENT_ROUND: examples_of(number)}
        return FLModelUtils.to_shareable(FLModel(ParamsType.FULL, params=trained, meta=meta))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clients", type=int)
    parser.add_argument("rounds", type=int)
    options = parser.parse_args()

    job = FedJob("job")
    job.to_server(AnnouncingFedAvg(num_clients=options.clients, num_rounds=options.rounds))
    job.to_clients(Client(), tasks=["train"])
    job.export_job(".")
    runner = SimulatorRunner("job", "workspace", n_clients=options.clients, threads=options.clients)
    runner.run_process({})


if __name__ == "__main__":
    import flare_peer  # FLARE loads the classes by their module's name.

    flare_peer.main()
