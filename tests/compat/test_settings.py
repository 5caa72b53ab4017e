"""Every key of a release's job files and credentials files is still taken."""

import shutil
import tomllib

import numpy as np
import pytest
import tomli_w
from builds import HERE, TODAY
from safetensors.numpy import save_file

import fedpress

pytestmark = pytest.mark.compat

# What cannot be in one file with the keys of job.toml.
OTHER_TABLES = [
    "aggregation = {strategy = 'fedavg', weighting = 'equal'}\nselection.min_waiting = 50",
    "aggregation = {strategy = 'fedprox', mu = 0.1}",
    "aggregation = {strategy = 'fedavgm', momentum = 0.5}",
    "aggregation = {strategy = 'fedadagrad'}",
    "aggregation = {strategy = 'fedyogi'}",
    "aggregation = {strategy = 'median'}",
    "aggregation = {strategy = 'trimmed_mean', trim = 0.1}",
    "aggregation = {strategy = 'external', command = ['true'], command_timeout = '1m'}",
    "aggregation = {strategy = 'fedbuff', max_staleness = 9, concurrency = 20}",
    "aggregation = {strategy = 'fedbuff', staleness_exponent = 1}",
    "privacy = {secure_aggregation = true, bits = 12, range = 0.5, step_timeout = '1m'}",
    "privacy = {clip_norm = 1, clip_quantile = 0.5, noise_multiplier = 1, noise = 'client'}",
    "privacy = {clip_norm = 1, epsilon = 8, delta = 1e-5, noise = 'central', sampling_rate = 0.1}",
    "privacy = {clip_norm = 1, epsilon = 8, release_metrics = true}",
]
JOBS = [(HERE / "job.toml").read_text()]
JOBS += [f"job.model = 'model.safetensors'\n{tables}" for tables in OTHER_TABLES]


def keys_of(value, path=()):
    if path:
        yield ".".join(path)
    for table in value if isinstance(value, list) else [value]:
        if isinstance(table, dict):
            for key, item in table.items():
                yield from keys_of(item, (*path, key))


def documented_keys(release, page, heading):
    keys = {key for cells in release.table(page, heading) for key in cells[0]}
    assert len(keys) > 10
    return keys


@pytest.fixture
def site(site, release):
    """With the files that the release's `init` writes."""
    names = ["w", "buffer", "frozen", "local"]
    save_file(
        {name: np.ones(2000, np.float32) for name in names}, site.folder / "model.safetensors"
    )
    shutil.copy(release.folder / "libsign_codec.so", site.folder)
    for folder in [".", "outside"]:
        site.run("init", folder, "--model", "model.safetensors", program=release.program)
    return site


def test_every_key_of_a_job_file_is_taken(site, release, dead_address):
    used = {key for job in JOBS for key in keys_of(tomllib.loads(job))}
    assert documented_keys(release, "job-file.md", "## Keys") - used == set()
    for job in [(site.folder / "job.toml").read_text(), *JOBS]:
        (site.folder / "job.toml").write_text(job.replace("ETCD", dead_address))
        for build in [release, TODAY]:
            site.run("serve", "job.toml", "--check", program=build.program)


def test_a_key_that_is_gone_would_be_noticed(site):
    (site.folder / "job.toml").write_text(JOBS[0].replace("stall_timeout", "former_key"))
    assert "former_key" in site.run("serve", "job.toml", "--check", code=1)


def test_overrides_are_taken(site):
    env = {"FEDPRESS_JOB__ROUNDS": "7"}
    assert '"rounds": 7' in site.run("status", "job.toml", "--json", env=env)
    assert '"rounds": 8' in site.run("status", "job.toml", "--json", "--set=job.rounds=8", env=env)


def test_every_key_of_a_credentials_file_is_taken(site, release):
    site.run("enroll", "job.toml", "a", "-o", "a.toml", program=release.program)
    inline = tomllib.loads((site.folder / "a.toml").read_text())
    inline |= {"peer_ca": inline["ca"], "server_name": "localhost", "insecure": False}
    inline |= {"require_secure_aggregation": True, "min_cohort": 2, "min_noise_multiplier": 1.0}
    in_files = {
        "server": ["localhost:7001", "localhost:7002"],
        "proxy": "http://a:b@localhost:7003",
    }
    for key in ["ca", "certificate", "key", "peer_ca"]:
        (site.folder / f"{key}.pem").write_text(inline[key])
        in_files[f"{key}_file"] = f"{key}.pem"
    documented = documented_keys(release, "identity.md", "## Credentials files")
    assert documented - inline.keys() - in_files.keys() == set()
    for keys in [inline, in_files]:
        (site.folder / "a.toml").write_text(tomli_w.dumps(keys))
        fedpress.Client(site.folder / "a.toml").close()  # It dials nothing before its first call.
