"""Private jobs for tests, and independent references for their accounts."""

import json

import dp_accounting
import numpy as np
from scipy import linalg

import fedpress

SMALL = {"w": np.zeros(100, np.float32)}


def serve(site, privacy, job="", model=SMALL, **options):
    settings = f"{job}\n[compression]\ndownload = 'none'\n[privacy]\n{privacy}"
    return site.serve_plainly(model, settings, **options)


def restart(site, server):
    server.kill()
    server.wait()
    return site.serve()


def statement(site, *flags):
    return json.loads(site.run("privacy", "job.toml", "--json", *flags))


def googles_epsilon(multiplier, rounds, delta=1e-6):
    """Exact, for rounds that are not sampled."""
    return dp_accounting.get_epsilon_gaussian(multiplier / rounds**0.5, delta)


def googles_sampled_epsilon(multiplier, rounds, rate, delta=1e-6, step=1e-4, errs_high=True):
    one = dp_accounting.pld.privacy_loss_distribution.from_gaussian_mechanism(
        multiplier,
        sampling_prob=rate,
        value_discretization_interval=step,
        pessimistic_estimate=errs_high,
        use_connect_dots=errs_high,
    )
    return one.self_compose(rounds).get_epsilon_for_delta(delta)


def strategy_matrix(stated, rounds):
    """DP-FTRL's C, written out from what `fedpress privacy` states."""
    lags = np.arange(rounds - 1)
    below = np.zeros(rounds - 1)
    for buffer in stated.get("buffers", []):
        below += buffer["scale"] * buffer["decay"] ** lags
    return linalg.toeplitz([1, *below], np.zeros(rounds))


def released_sums(site, rounds, cohort):
    """A row for each round. The job must keep all its checkpoints."""
    site.round(rounds)
    files = sorted(site.folder.glob("state/*/round-*.safetensors"), key=lambda file: file.name)
    assert len(files) == rounds + 1
    return np.diff([fedpress.load(file)["w"].astype(float) for file in files], axis=0) * cohort
