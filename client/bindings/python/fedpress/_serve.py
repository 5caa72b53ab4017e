"""A deployed job, with hooks in this process."""

import contextlib
import json
from collections.abc import Iterable
from pathlib import Path

from fedpress._hooks import Aggregate, Evaluate, Hooks, OnRound
from fedpress._local_server import LocalServer, read_status
from fedpress._progress_bar import ProgressBar
from fedpress._results import Result, read_result
from fedpress._storage import FilePath


def serve(
    job_file: FilePath,
    *,
    evaluate: Evaluate | None = None,
    aggregate: Aggregate | None = None,
    on_round: OnRound | Iterable[OnRound] | None = None,
    progress: bool | None = None,
) -> Result:
    """Runs or resumes a job as `fedpress serve --exit-when-done` does, and returns its result.

    So it also waits for jobs that are submitted meanwhile.

    The hooks run on the calling thread, one at a time. If one raises, the server stops and the
    exception is passed on. No update is lost, and the next call begins with that hook again.

    Args:
        evaluate: `evaluate(weights)` returns the model's metrics, after every `evaluation.every`
            rounds; by default after each.
        aggregate: `aggregate(weights, updates)` returns the next trainable tensors and payloads, in
            place of `aggregation.strategy`. See `Updates`.
        on_round: a function, or several, each of which is given every `Round` once.
        progress: shows a bar; by default on a terminal and in a notebook.
    """
    path = Path(job_file).absolute()
    hooks = Hooks(evaluate, aggregate, on_round)
    with_hooks = [f"--set=job.hooks={json.dumps(hooks.names)}"] if hooks.names else []
    with (
        contextlib.closing(ProgressBar(progress)) as bar,
        LocalServer(path, hooks.answers, bar, "--exit-when-done", may_stand_by=True) as server,
    ):
        status = read_status(path, *with_hooks)
        bar.start(status["round"], status["rounds"])
        while server.answer(None):
            pass
        server.check_exit()
    return read_result(Result, path, *with_hooks)
