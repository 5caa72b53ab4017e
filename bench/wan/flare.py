"""NVIDIA FLARE's FedAvg in its simulator, which has no TLS. Its arguments: LINK...

This process is the server. Each client is a process, which is made to dial its link. Of its
quantizers, adaquant is the strongest that needs no GPU.
"""

import sys
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from nvflare import FedJob, FilterType
from nvflare.apis.executor import Executor
from nvflare.app_common.abstract.fl_model import FLModel, MetaKey, ParamsType
from nvflare.app_common.decomposers import numpy_decomposers
from nvflare.app_common.utils.fl_model_utils import FLModelUtils
from nvflare.app_common.workflows.fedavg import FedAvg
from nvflare.app_opt.pt.quantization.dequantizer import ModelDequantizer
from nvflare.app_opt.pt.quantization.quantizer import ModelQuantizer
from nvflare.private.fed.app.simulator import simulator_runner

from wan import task

numpy_decomposers.register()


class AnnouncingFedAvg(FedAvg):  # type: ignore[misc]
    def load_model(self) -> Any:
        return FLModel(ParamsType.FULL, params=task.first_model())

    def save_model(self, model: Any) -> None:
        task.announce(model.params, self.current_round + 1)


class Client(Executor):  # type: ignore[misc]
    """It sends its change, which quantization harms less than it would the weights."""

    def execute(self, task_name: str, shareable: Any, fl_ctx: Any, abort_signal: Any) -> Any:
        offered = FLModelUtils.from_shareable(shareable)
        model = {name: np.array(values, np.float32) for name, values in offered.params.items()}
        examples = task.train(
            model, _number_of(fl_ctx.get_identity_name()), offered.current_round + 1
        )
        change = {name: values - offered.params[name] for name, values in model.items()}
        meta = {MetaKey.NUM_STEPS_CURRENT_ROUND: examples}
        return FLModelUtils.to_shareable(FLModel(ParamsType.DIFF, params=change, meta=meta))


class ShapedRunner(simulator_runner.SimulatorClientRunner):  # type: ignore[misc]
    def do_one_task(self, client: Any, *arguments: Any, **options: Any) -> Any:
        url = urlsplit(client.cell.get_root_url_for_child())
        print(f"listening on {url.netloc} ", flush=True)
        link = sys.argv[1 + _number_of(client.client_name)]
        client.cell.get_root_url_for_child = lambda: f"{url.scheme}://{link}"
        return super().do_one_task(client, *arguments, **options)


def _number_of(site: str) -> int:
    return int(site.removeprefix("site-")) - 1


def main() -> None:
    job = FedJob("job")
    job.to_server(AnnouncingFedAvg(num_clients=task.CLIENTS, num_rounds=task.MOST_ROUNDS))
    job.to_clients(Client(), tasks=["train"])
    down, up = FilterType.TASK_DATA, FilterType.TASK_RESULT
    for add, sends, receives in [(job.to_server, down, up), (job.to_clients, up, down)]:
        add(ModelQuantizer("adaquant"), tasks=["train"], filter_type=sends)
        add(ModelDequantizer(), tasks=["train"], filter_type=receives)
    job.export_job(".")
    simulator_runner.SimulatorClientRunner = ShapedRunner
    simulator_runner.SimulatorRunner(
        "job", "workspace", n_clients=task.CLIENTS, threads=task.CLIENTS
    ).run_process({})


if __name__ == "__main__":
    from wan import flare  # FLARE loads the classes by their module's name.

    flare.main()
