"""A release's servers, relays and clients train together with today's, over TLS."""

import sys
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
from builds import HERE, TODAY
from harness import wait_for
from safetensors.numpy import load_file, save_file
from submitting import states, status_of, submit

import fedpress

pytestmark = pytest.mark.compat

ROUNDS = 3
CLIENTS = 4
EXAMPLES = [1, 2, 3, 4]
UNIT = 2.0**-7  # About the size of a change that is not zero.
LOSSLESS = "[compression]\ndownload = 'none'\nupload = 'none'\n"
SECURE = "secure_aggregation = true\nbits = 12\n"
CLIP_NORM, NOISE_MULTIPLIER = 4, 0.001  # No update is clipped.
NOISE = f"clip_norm = {CLIP_NORM}\nnoise_multiplier = {NOISE_MULTIPLIER}\n"
CENTRAL_DEVIATION = CLIP_NORM * NOISE_MULTIPLIER / CLIENTS
CLIENT_DEVIATION = CENTRAL_DEVIATION * CLIENTS**0.5
CODECS = {  # For the download and the upload of one tensor each.
    "rows": ("quant:axis=0", "quant:bits=6,block=64"),
    "columns": ("quant:axis=-1", "entropy:bits=4"),
    "scattered": ("quant:block=32", "topk:rate=0.5"),
    "convolution": ("fp16", f"threshold:value={UNIT}"),
    "vector": ("zstd", "diff_sparse_quant:rate=0.99"),
    "half": ("bf16", "fp16"),
}


@dataclass(frozen=True)
class Job:
    """The bounds are what the codecs promise, so that no test depends on their last bits."""

    tables: str
    error: float = 1e-4  # Of the trained model, as a share of the way that it has moved.
    exact_download: bool = False  # Otherwise as good as 8 bits over the whole tensor.
    noise: float = 0  # The deviation of what each round adds to each value.
    has: tuple = ()  # Fields of the last round's record.


def private(settings, **expected):
    return Job(f"[privacy]\n{settings}", **expected)


JOBS = {
    "lossless": Job(LOSSLESS, exact_download=True),
    "default-codecs": Job("", error=0.02),
    "each-codec": Job(
        "".join(
            f"[[layer]]\nmatch = '{name}'\ndownload = '{down}'\nupload = '{up}'\n"
            for name, (down, up) in CODECS.items()
        ),
        error=0.08,
    ),
    "patches-and-evaluation": Job(
        f"[compression]\npatch = 'entropy:bits=4'\n[evaluation]\nclients = {CLIENTS}\nevery = 2\n",
        error=0.02,
        has=("evaluation",),
    ),
    "secure": private("secure_aggregation = true", error=0.02, has=("secure",)),
    "secure-evaluation": private(
        f"secure_aggregation = true\n[evaluation]\nclients = {CLIENTS}\nevery = 2",
        error=0.02,
        has=("secure", "evaluation"),
    ),
    "central-noise": private(NOISE, noise=CENTRAL_DEVIATION),
    "client-noise": private(NOISE + "noise = 'client'", noise=CLIENT_DEVIATION),
    "secure-central-noise": private(SECURE + NOISE, noise=CENTRAL_DEVIATION, has=("secure",)),
    "secure-client-noise": private(
        SECURE + NOISE + "noise = 'client'", noise=CLIENT_DEVIATION, has=("secure",)
    ),
}


def first_model():
    """With outliers where pretrained models have them, for codecs that adapt to those."""
    random = np.random.default_rng(0)
    shapes = {"rows": (300, 250), "columns": (64, 96), "scattered": (50, 100), "vector": (4000,)}
    model = {name: random.normal(0, 0.02, shape) for name, shape in shapes.items()}
    model["convolution"] = random.normal(0, 0.02, (16, 16, 3, 3))
    model["rows"][[3, 262]] *= 30  # The second spans two chunks.
    model["columns"][:, 7] *= 30
    model["convolution"][5] *= 30
    model["scattered"].flat[::997] = model["vector"][::997] = 2
    model |= {"bn.running_mean": np.ones(2000), "base": random.normal(size=2000)}
    model = {name: values.astype(np.float32) for name, values in model.items()}
    return model | {"half": np.zeros(2000, ml_dtypes.bfloat16), "count": np.array(7)}


def make_change(model, seed):
    """Mostly zeros, and otherwise just over the unit, which even sparse codecs carry well."""
    random = np.random.default_rng(seed)
    change = {}
    for name in [*CODECS, "bn.running_mean"]:
        signs = random.choice([-1, 0, 0, 0, 1], model[name].shape)
        change[name] = (UNIT * signs * random.uniform(1.01, 1.02, signs.shape)).astype(np.float32)
    return change


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def as_float64(model):
    return {name: values.astype(np.float64) for name, values in model.items()}


class Federation:
    """One job, whose files are made by the build that first serves it."""

    def __init__(self, site, release, server_build, job, rounds=ROUNDS):
        self.site, self.release, self.job = site, release, job
        self.model = first_model()
        self.changes = [make_change(self.model, seed) for seed in range(1, CLIENTS + 1)]
        save_file(self.model, site.folder / "model.safetensors")
        site.program = server_build.program
        site.run("init", ".", "--model", "model.safetensors")
        frozen = "[[layer]]\nmatch = 'base'\nrole = 'frozen'"
        site.write_job(
            job=f"rounds = {rounds}\nclients_per_round = {CLIENTS}\n{job.tables}\n{frozen}"
        )
        self.folders = [site.folder / f"client-{index}" for index in range(CLIENTS)]

    def enroll(self, addresses):
        for index, (folder, address) in enumerate(zip(self.folders, addresses, strict=True)):
            folder.mkdir()
            notes = {"examples": str(EXAMPLES[index])}
            save_file(self.changes[index], folder / "change.safetensors", notes)
            file = folder / "credentials.toml"
            self.site.run("enroll", "job.toml", index, "-o", file, "--server", address)

    def start_relay(self, build, root):
        enrolment = ["r", "--relay=127.0.0.1", "-o", "r.toml", "--server", root.address]
        self.site.run("enroll", "job.toml", *enrolment)
        own = ["--set=server.listen=127.0.0.1:0", "--set=server.monitor="]
        return self.site.listening(self.site.start("relay", "r.toml", *own, program=build.program))

    def start_client(self, index, build):
        """Those with even numbers are in C++, and the others in Python."""
        cpp, python = [self.release.apps / "trainer"], [sys.executable, HERE / "apps/trainer.py"]
        program, *arguments = python if index % 2 else cpp
        folder = self.folders[index]
        return self.site.start(*arguments, folder, program=program, env=build.environment)

    def train(self, builds):
        """Runs a client on each of `builds` until the job is finished."""
        clients = [self.start_client(index, build) for index, build in enumerate(builds)]

        def have_ended():
            codes = [client.poll() for client in clients]
            assert not any(codes), "\n".join(process.log() for process in self.site.processes)
            return None not in codes

        wait_for(have_ended, 180)

    def check(self):
        models = [as_float64(self.site.model_after(number)) for number in range(ROUNDS + 1)]
        for number in range(1, ROUNDS + 1):
            for folder in self.folders:
                self.check_download(load_file(folder / f"train-{number}"), models[number - 1])
        self.check_trained(models[-1])
        last = self.site.round(ROUNDS)
        assert last["clients"] == CLIENTS
        assert set(self.job.has) <= set(last)
        if "evaluation" in self.job.has:
            assert last["evaluation"]["metrics"] == {"size": np.average(EXAMPLES, weights=EXAMPLES)}
            for folder in self.folders:
                evaluated = load_file(folder / f"evaluate-{ROUNDS}")
                assert np.array_equal(evaluated["rows"], models[-1]["rows"])
        if "patch" in self.job.tables:
            assert self.site.round(2)["bytes_down"] < 0.7 * self.site.round(1)["bytes_down"]

    def check_download(self, handed, model):
        assert handed.keys() == model.keys()
        for name, values in model.items():
            is_exact = self.job.exact_download or name not in CODECS
            bound = 0 if is_exact else 0.4 * np.ptp(values) / 255  # Rounding makes 0.29 of a step.
            if "patch" in self.job.tables and not is_exact:
                bound += 0.1 * UNIT  # The reference model lags.
            if name == "half":
                bound += 2**-8 * rms(values)
            assert rms(handed[name] - values) <= bound, f"the download of {name}"

    def check_trained(self, trained):
        first = as_float64(self.model)
        assert np.array_equal(trained["base"], first["base"])
        assert trained["count"] == 7
        weights = None if self.job.noise else EXAMPLES
        for name in self.changes[0]:
            mean = np.average([change[name] for change in self.changes], axis=0, weights=weights)
            error = rms(trained[name] - first[name] - ROUNDS * mean)
            if self.job.noise:
                assert 0.9 < error / (self.job.noise * ROUNDS**0.5) < 1.2, f"the noise in {name}"
            else:
                share = self.job.error + (2**-8 if name == "half" else 0)
                assert error <= share * rms(ROUNDS * mean), f"the trained {name}"


def builds_of(release, which):
    """One for each client. A mixed cohort has both languages of both builds."""
    pair = {"released": [release] * 2, "today": [TODAY] * 2, "mixed": [release, TODAY]}[which]
    return [pair[0], pair[0], pair[1], pair[1]]


def thorough(*values):
    return pytest.param(*values, marks=pytest.mark.thorough)


@pytest.mark.parametrize(
    "job", [thorough(job) if job in ("lossless", "central-noise") else job for job in JOBS]
)
@pytest.mark.parametrize(
    ("server", "clients"),
    [
        ("today", "mixed"),
        ("released", "today"),
        thorough("today", "released"),
        thorough("released", "mixed"),
    ],
)
def test_a_server_trains_clients(site, release, server, clients, job):
    federation = Federation(site, release, TODAY if server == "today" else release, JOBS[job])
    federation.enroll([site.serve().address] * CLIENTS)
    federation.train(builds_of(release, clients))
    federation.check()


@pytest.mark.parametrize("bits", [0.1, 2])
def test_released_clients_keep_to_a_budget_in_their_own_codecs(site, release, bits):
    federation = Federation(site, release, TODAY, Job(f"[compression]\nbudget_bits = {bits}\n"))
    site.edit_job("[[layer]]", "[[layer]]\nmatch = 'bn.*'\nrole = 'trainable'\n[[layer]]")
    federation.enroll([site.serve().address] * CLIENTS)
    federation.train(builds_of(release, "mixed"))
    values = sum(tensor.size for name, tensor in federation.model.items() if name != "base")
    last = site.round(ROUNDS)
    assert [each["bytes"] <= bits * values / 8 for each in last["participants"]] == [True] * CLIENTS
    assert last["bytes_down"] <= CLIENTS * bits * values / 8
    # The released clients have followed patches of their own.
    before, handed = (load_file(federation.folders[0] / f"train-{n}")["rows"] for n in (1, ROUNDS))
    model = site.model_after(ROUNDS - 1)["rows"]
    assert rms(handed - model) < rms(before - model)


either_root = pytest.mark.parametrize("root", ["today", "released"])


def start_root_and_relay(site, release, root, job):
    """The relay is of the other build."""
    root_build, relay_build = (TODAY, release) if root == "today" else (release, TODAY)
    federation = Federation(site, release, root_build, job)
    site.edit_job("[job]", "[tls]\nrelays = ['r']\n[job]")
    server = site.serve()
    return federation, server, federation.start_relay(relay_build, server)


@either_root
@pytest.mark.parametrize(
    "job",
    [
        "default-codecs",
        "patches-and-evaluation",
        thorough("lossless"),
        thorough("client-noise"),
    ],
)
def test_a_root_trains_through_a_relay_of_the_other_build(site, release, root, job):
    federation, server, relay = start_root_and_relay(site, release, root, JOBS[job])
    federation.enroll([relay.address, relay.address, relay.address, server.address])
    federation.train(builds_of(release, "mixed"))
    federation.check()
    accepted = [each for each in site.round(1)["participants"] if each["outcome"] == "accepted"]
    assert [each.get("relay") for each in accepted] == ["r", "r", "r", None]


@either_root
def test_a_relay_of_the_other_build_locks_out_whom_the_root_has_revoked(site, release, root):
    federation, _, relay = start_root_and_relay(site, release, root, JOBS["lossless"])
    federation.enroll([relay.address] * CLIENTS)
    with fedpress.Client(federation.folders[0] / "credentials.toml") as client:
        client.next_task(timeout=60).give_back()
        site.run("revoke", "job.toml", 0)
        with pytest.raises(fedpress.Error, match="revoked"):
            wait_for(lambda: client.check_in().finished)


@pytest.mark.parametrize("job", ["patches-and-evaluation", "secure-central-noise"])
def test_todays_build_takes_over_all_that_a_release_has_stored(site, release, job):
    federation = Federation(site, release, release, JOBS[job], rounds=1)
    server = site.serve()
    site.edit_job("127.0.0.1:0", server.address)
    federation.enroll([server.address] * CLIENTS)
    federation.train(builds_of(release, "released"))
    site.run("enroll", "job.toml", "lost", "-o", "lost.toml")
    site.run("revoke", "job.toml", "lost")
    server.kill()
    server.wait()

    site.program = TODAY.program
    site.edit_job("rounds = 1", f"rounds = {ROUNDS}")
    site.serve()
    with pytest.raises(fedpress.Error, match="revoked"):
        fedpress.Client(site.folder / "lost.toml").next_task(timeout=60)
    federation.train(builds_of(release, "today"))
    federation.check_trained(as_float64(site.model_after(ROUNDS)))


@pytest.mark.parametrize("server", ["today", "released"])
def test_an_admin_of_the_other_build_steers_a_job(site, release, server):
    server_build, admin_build = (TODAY, release) if server == "today" else (release, TODAY)
    federation = Federation(site, release, server_build, JOBS["lossless"], rounds=1)
    site.edit_job("[job]", "[tls]\nadmins = ['boss']\n[job]")
    address = site.serve().address
    federation.enroll([address] * CLIENTS)
    federation.train([release, TODAY, TODAY, release])
    site.run("enroll", "job.toml", "boss", "--admin", "-o", "boss.toml", "--server", address)
    site.run("rollback", "boss.toml", "--round", 0, program=admin_build.program)
    assert site.status()["round"] == 0
    for command, state in [("pause", "paused"), ("resume", "running")]:
        site.run(command, "boss.toml", program=admin_build.program)
        wait_for(lambda state=state: site.status()["state"] == state)


@pytest.mark.parametrize("job", ["default-codecs", thorough("client-noise")])
def test_a_wrong_model_would_be_noticed(site, release, job):
    federation = Federation(site, release, TODAY, JOBS[job])
    federation.enroll([site.serve().address] * CLIENTS)
    federation.train(builds_of(release, "released"))
    handed = load_file(federation.folders[0] / "train-1")
    with pytest.raises(AssertionError, match="the download of columns"):
        federation.check_download(
            handed | {"columns": np.roll(handed["columns"], 1)}, as_float64(federation.model)
        )
    federation.changes[0]["rows"] *= 0  # As if the server should have left that client out.
    with pytest.raises(AssertionError, match=r"(the trained|the noise in) rows"):
        federation.check()


@pytest.mark.thorough
def test_a_releases_programs_keep_to_the_main_job_of_a_server_with_many(site, release):
    federation, server, relay = start_root_and_relay(site, release, "today", JOBS["lossless"])
    site.edit_job("[tls]", "[submissions]\nmax_jobs = 1\n[tls]\nadmins = ['admin']")
    site.edit_job("[job]", "[publish]\nkeep = 2\n[job]\nname = 'named'")
    site.edit_job("[server]", f"[server]\naddress = '{server.address}'")
    server.terminate()
    server.wait()
    server = site.serve(f"--set=server.listen={server.address}")
    submit(site, "side")
    site.run("enroll", "job.toml", "admin", "--admin", "-o", "admin.toml")
    site.run("pause", "admin.toml", program=release.program)
    wait_for(lambda: states(site) == {"named": "paused", "side": "running"})
    site.run("resume", "admin.toml", program=release.program)
    federation.enroll([relay.address, relay.address, server.address, server.address])
    federation.train(builds_of(release, "released"))
    federation.check()
    assert status_of(site, "side")["round"] == 0


def test_todays_admin_commands_on_a_releases_server(site, release):
    Federation(site, release, release, JOBS["lossless"])
    site.edit_job("[job]", "[tls]\nadmins = ['admin']\n[job]")
    site.serve()
    site.program = TODAY.program
    assert "too old" in site.run("pause", "job.toml", "--job=other", code=1)
    assert site.status()["state"] == "running"
    site.run("pause", "job.toml")
    wait_for(lambda: site.status()["state"] == "paused")
