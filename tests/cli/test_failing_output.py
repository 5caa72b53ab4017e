"""Commands whose output or files cannot be written fail, and leave nothing behind."""

import os
import resource
import subprocess

import pytest
from faulty_disk import FaultyDisk
from harness import BUILD, wait_for

INIT = ["init", "new/job/", "--model", "model.safetensors"]
ENROLL_ONE = ["enroll", "job.toml", "a", "-o", "a.toml"]
ENROLL_FLEET = ["enroll", "job.toml", "a", "b" * 60, "-o", "new/fleet"]


def run(site, arguments, **options):
    return subprocess.run(
        [BUILD / "fedpress", *arguments],
        cwd=site.folder,
        stderr=subprocess.PIPE,
        text=True,
        timeout=60,
        **options,
    )


def contents(site):
    paths = [path for path in site.folder.rglob("*") if "shadow" not in path.parts]
    return {path: path.is_file() and path.read_bytes() for path in paths}


def limit_files_to(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def test_every_command_that_prints_fails_if_it_cannot(site):
    site.serve_plainly(None)
    for arguments in [
        ["--version"],
        ["status", "--help"],
        ["codecs"],
        ["status", "job.toml"],
        ["status", "job.toml", "--json"],
        ["status", "job.toml", "--csv"],
        ["status", "job.toml", "--watch"],
        ["serve", "job.toml", "--check"],
        ["export", "job.toml", "-o", "out"],
        ["pause", "job.toml"],
    ]:
        with open("/dev/full", "w") as full:
            done = run(site, arguments, stdout=full)
        assert done.returncode == 1, arguments
        assert "cannot write to standard output: No space left" in done.stderr
    assert run(site, ["status", "job.toml"], preexec_fn=lambda: os.close(1)).returncode == 1


@pytest.mark.parametrize("arguments", [INIT, ENROLL_ONE, ENROLL_FLEET])
def test_init_and_enroll_can_be_repeated_after_a_failure(site, arguments):
    site.run("init", ".", "--model", "model.safetensors")
    # The fleet's first file fits, and its second, with the longer name, does not.
    site.run("enroll", "job.toml", "a", "-o", "sample")
    size = (site.folder / "sample").stat().st_size + (-50 if arguments is ENROLL_ONE else 50)
    disk = FaultyDisk(site)
    before = contents(site)

    def assert_fails(cause, **options):
        done = run(site, arguments, **options)
        assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
        assert contents(site) == before

    assert_fails("File too large", preexec_fn=limit_files_to(size))
    for how, cause in [("full", "No space left"), ("sync-fails", "Input/output error")]:
        with disk.failing(how):
            assert_fails(cause, env=disk.environment())
    with open("/dev/full", "w") as full:
        assert_fails("standard output", stdout=full)
    site.run(*arguments)


def test_a_renewal_that_fails_leaves_the_key_with_its_certificate(site):
    site.run("init", ".", "--model", "model.safetensors")
    before = contents(site)
    done = run(site, ["renew", "job.toml"], preexec_fn=limit_files_to(400))  # The key would fit.
    assert (done.returncode, "File too large" in done.stderr) == (1, True)
    assert contents(site) == before


def test_no_file_of_a_server_takes_the_place_of_a_closed_log(site):
    site.write_job(server="insecure = true")
    command = [BUILD / "fedpress", "serve", "job.toml"]
    with subprocess.Popen(command, cwd=site.folder, preexec_fn=lambda: os.close(2)) as server:
        try:
            wait_for(lambda: site.status()["state"] == "running")
            assert os.readlink(f"/proc/{server.pid}/fd/2") == os.devnull
        finally:
            server.kill()
