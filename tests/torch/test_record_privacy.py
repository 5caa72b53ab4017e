import itertools
import os
import shutil
import sys

import numpy as np
import opacus
import pytest
import torch
from audit import epsilon_at_least
from clients import join
from harness import PYTHON_ENVIRONMENT, ROOT, call
from opacus.accountants import PRVAccountant
from opacus.utils.batch_memory_manager import BatchMemoryManager
from safetensors import safe_open
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import fedpress
import fedpress.torch

RECORDS = TensorDataset(torch.randn(100, 4), torch.randn(100, 1))


def opacus_epsilon(*history):
    accountant = PRVAccountant()
    accountant.history = list(history)
    return accountant.get_epsilon(1e-5)


class Hospital:
    """An app with a tenth of its records in each batch."""

    def __init__(
        self, site, server, epsilon=3, noise=1.5, model=None, release_metrics=False, **options
    ):
        self.client = join(server, state_dir=site.folder / "hospital")
        self.engine = fedpress.torch.privacy_engine(
            self.client, epsilon=epsilon, delta=1e-5, release_metrics=release_metrics
        )
        model = model or nn.Linear(4, 1)
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.model, self.optimizer, self.loader = self.engine.make_private(
            module=model,
            optimizer=torch.optim.SGD(trained, 0.1),
            data_loader=DataLoader(RECORDS, 10),
            noise_multiplier=noise,
            max_grad_norm=1,
            **options,
        )

    def train(self, loader=None, stops=True):
        for x, y in loader or self.loader:
            if stops and self.engine.is_spent:
                break
            self.optimizer.zero_grad()
            nn.functional.mse_loss(self.model(x), y).backward()
            self.optimizer.step()

    def take(self):
        task = self.client.next_task(timeout=60)
        fedpress.torch.load(task, self.model)
        self.train()
        return task

    def submit(self, task, **report):
        return task.submit(self.model.state_dict(), examples=100, timeout=60, **report)


def serve(site, job="rounds = 1000", model=None):
    fedpress.torch.save(model or nn.Linear(4, 1), site.folder / "model.safetensors")
    return site.serve_plainly(None, job)


def reported(site, number):
    site.round(number)
    return site.status()["self_reported_privacy"][0]["epsilon"]


def test_every_step_is_charged_whatever_becomes_of_its_update(site):
    server = serve(site)
    hospital = Hospital(site, server, epsilon=30)
    hospital.submit(hospital.take())
    assert reported(site, 1) == pytest.approx(opacus_epsilon((1.5, 0.1, 10)))

    late = hospital.take()
    site.run("rollback", "job.toml", "--round", 0)
    assert not hospital.submit(late).accepted
    hospital.take().give_back()
    hospital.engine.save_checkpoint(path=site.folder / "checkpoint", module=hospital.model)
    hospital.take()
    hospital.client.close()  # In mid-task, as in a crash.
    with (site.folder / "hospital/ledger").open("a") as ledger:
        ledger.write("1.5 0.")

    server.kill()
    server.wait()
    shutil.rmtree(site.folder / "state")  # So it is another job, too.
    hospital = Hospital(site, site.serve(), epsilon=30, noise=2)
    hospital.engine.load_checkpoint(path=site.folder / "checkpoint", module=hospital.model)
    hospital.submit(hospital.take())
    assert reported(site, 1) == pytest.approx(opacus_epsilon((1.5, 0.1, 40), (2, 0.1, 10)))
    assert "self-reported: epsilon" in site.run("status", "job.toml")
    site.export()
    with safe_open(site.folder / "export.safetensors", "np") as file:
        assert "each record of 1 site" in file.metadata()["fedpress.privacy:self_reported"]


def test_no_server_gets_more_than_the_budget(site):
    server = serve(site)
    hospital = Hospital(site, server)
    for task in hospital.client:
        fedpress.torch.load(task, hospital.model)
        hospital.train()
        hospital.submit(task)
    steps = len(hospital.engine.accountant)
    assert opacus_epsilon((1.5, 0.1, steps)) <= 3 < opacus_epsilon((1.5, 0.1, steps + 1))
    assert 2.95 < reported(site, -(-steps // 10)) <= 3

    before = [parameter.clone() for parameter in hospital.model.parameters()]
    with pytest.raises(fedpress.Error, match="would pass its budget of 3"):
        hospital.train(stops=False)
    assert all(map(torch.equal, before, hospital.model.parameters()))
    hospital.client.close()
    assert Hospital(site, server).client.next_task() is None


@pytest.mark.parametrize("noise", [0, 1e-3, float("nan")])
def test_too_little_noise_allows_no_step(site, noise):
    assert Hospital(site, serve(site), noise=noise).engine.is_spent


def test_physical_batches_are_charged_as_the_steps_that_they_make_up(site):
    hospital = Hospital(site, serve(site))
    with BatchMemoryManager(
        data_loader=hospital.loader, max_physical_batch_size=3, optimizer=hospital.optimizer
    ) as pieces:
        hospital.train(pieces)
    assert hospital.engine.accountant.history == [(1.5, 0.1, 10)]


def test_noise_and_batches_do_not_follow_the_apps_seed(site):
    server = serve(site)
    results = []
    for _ in range(2):
        torch.manual_seed(0)
        hospital = Hospital(site, server)
        generator = hospital.optimizer.generator
        results.append((torch.randn(5, generator=generator), next(iter(hospital.loader))[0]))
        again = torch.Generator().manual_seed(generator.initial_seed())
        assert not torch.equal(results[-1][0], torch.randn(5, generator=again))
        hospital.client.close()
    assert not any(itertools.starmap(torch.equal, zip(*results, strict=True)))


def test_what_would_be_outside_the_guarantee_is_refused(site):
    def model():
        return nn.Sequential(nn.BatchNorm1d(4).requires_grad_(False), nn.Linear(4, 1))

    server = serve(site, model=model())
    hospital = Hospital(site, server, model=model())
    with pytest.raises(fedpress.Error, match="BatchNorm1d in training mode"):
        hospital.train()
    hospital.model._module[0].eval()
    task = hospital.take()
    with pytest.raises(fedpress.Error, match="metric 'loss' would leave the site without noise"):
        hospital.submit(task, metrics={"loss": 1})
    fedpress.torch.privacy_engine(task, epsilon=3, delta=1e-5, release_metrics=True)
    hospital.submit(task, metrics={"loss": 1})
    assert site.round(1)["metrics"] == {"loss": 1}

    parts = {
        "module": hospital.model,
        "optimizer": hospital.optimizer,
        "data_loader": hospital.loader,
    }
    for option in [
        {"poisson_sampling": False},
        {"clipping": "adaptive"},
        {"noise_generator": torch.Generator()},
    ]:
        with pytest.raises(fedpress.Error, match=next(iter(option))):
            hospital.engine.make_private(**parts, noise_multiplier=1, max_grad_norm=1, **option)
    with pytest.raises(fedpress.Error, match="needs a client with a state_dir"):
        fedpress.torch.privacy_engine(join(server, "b"), epsilon=1, delta=1e-5)


def test_a_stored_ledger_opens(site):
    shutil.copytree(ROOT / "tests/samples/privacy-1/site", site.folder / "hospital")
    spent = Hospital(site, serve(site)).engine.get_epsilon(1e-5)
    assert spent == pytest.approx(opacus_epsilon((1.5, 0.1, 10)))


def test_an_engine_ends_with_its_client(site):
    server = serve(site)
    first = Hospital(site, server)
    first.train()
    first.client.close()
    second = Hospital(site, server)
    second.train()
    with pytest.raises(fedpress.Error, match="client is closed"):
        first.train()
    assert (site.folder / "hospital/ledger").read_text().count("1.5 0.1") == 20


@pytest.mark.parametrize("damage", [b"\0\0\n", b"1.5\n", b"-1 0.1\n", None])
def test_a_damaged_ledger_stops_the_site(site, damage):
    server = serve(site)
    Hospital(site, server).client.close()
    ledger = site.folder / "hospital/ledger"
    ledger.write_bytes(ledger.read_bytes() + damage if damage else b"")
    with pytest.raises(fedpress.Error, match="what the site has spent is not known"):
        Hospital(site, server)


@pytest.mark.parametrize("is_broken", [False, True])
def test_canary_records_pass_the_claim_only_if_the_noise_is_broken(site, monkeypatch, is_broken):
    canaries, size = int(os.environ.get("FEDPRESS_CANARIES", 200)), 50_000
    if is_broken:
        draw = opacus.optimizers.optimizer._generate_noise
        monkeypatch.setattr(
            opacus.optimizers.optimizer, "_generate_noise", lambda **given: draw(**given) / 8
        )
    model = nn.Linear(size, 1, bias=False)
    nn.init.zeros_(model.weight)
    client = join(serve(site, model=model), state_dir=site.folder / "hospital")
    engine = fedpress.torch.privacy_engine(client, epsilon=6, delta=1e-5)
    model, optimizer, loader = engine.make_private(
        module=model,
        optimizer=torch.optim.SGD(model.parameters(), 1),
        data_loader=DataLoader(TensorDataset(torch.eye(canaries, size)), canaries // 2),
        noise_multiplier=1.5,
        max_grad_norm=1,
    )
    task = client.next_task()
    fedpress.torch.load(task, model)
    for (batch,) in itertools.chain(*[loader] * 4):
        optimizer.zero_grad()
        (-model(batch).mean()).backward()  # Each record's gradient is a value of its own.
        optimizer.step()
    task.submit(model.state_dict(), examples=canaries)
    scores = np.ravel(site.model_after(1)["weight"])
    bound, claim = epsilon_at_least(scores[:canaries], scores[canaries:], 1e-5), reported(site, 1)
    print(f"epsilon is at least {bound:.2f}, and is claimed to be {claim:.2f}")
    assert (bound > claim) == is_broken


def test_the_example_learns_within_its_budget():
    output = call(
        sys.executable, ROOT / "examples/pytorch/private_sites.py", 2, env=PYTHON_ENVIRONMENT
    )
    accuracy, epsilon = (float(line.split()[1].rstrip("%")) for line in output.splitlines())
    assert accuracy > 65
    assert 7.9 < epsilon <= 8
