"""Docker, for tests that start their own containers."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

from harness import ROOT, call

IMAGES = {"SERVER_IMAGE": "fedpress-test-server", "EXAMPLE_IMAGE": "fedpress-test-example"}
EXAMPLE_PROGRAMS = ["build/fashion_client", "build/fashion_model"]


def build_image(tag, *arguments, **options):
    call("docker", "build", "--network=host", "--tag", tag, *arguments, **options)


def build_images():
    with tempfile.TemporaryDirectory() as folder:
        context = prebuilt_context(Path(folder)) if "FEDPRESS_IS_BUILT" in os.environ else ROOT
        for target in ["server", "example"]:
            flags = ["--file=docker/Dockerfile", "--build-arg=BASE=fedpress-test-base"]
            build_image(f"fedpress-test-{target}", *flags, "--target", target, ".", cwd=context)


def prebuilt_context(folder):
    """The same Dockerfile, but with what this machine has built in place of its compile step."""
    for name in [
        "run",
        "scripts/dependencies.sh",
        "LICENSE",
        "docker/set-up-demo.sh",
        *EXAMPLE_PROGRAMS,
    ]:
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    call("cpack", "--config", ROOT / "build/CPackConfig.cmake", "-B", folder / "packages")
    recipe, replaced = re.subn(
        r"(?s)RUN cmake .*? -B /packages\n",
        "RUN mv packages /packages\n",
        (ROOT / "docker/Dockerfile").read_text(),
    )
    assert replaced == 1
    (folder / "docker/Dockerfile").write_text(recipe)
    return folder


def build_debian_image(package, *lines):
    """Stands in for an image that users would pull."""
    install = f"apt-get update && apt-get install -y --no-install-recommends {package}"
    recipe = ["FROM fedpress-test-base", f"RUN {install}", *lines]
    build_image(f"fedpress-test-{package}", "-", input="\n".join(recipe))
    return f"fedpress-test-{package}"


def inspect(name):
    return json.loads(call("docker", "inspect", name))[0]


class Compose:
    """A project of its own, which goes with all its containers, networks and volumes."""

    def __init__(self, file, *flags, **variables):
        is_plugin = not subprocess.run(
            ["docker", "compose", "version"], capture_output=True
        ).returncode
        self.project = f"fedpress-test-{uuid.uuid4().hex[:8]}"
        self.command = ["docker", "compose"] if is_plugin else ["docker-compose"]
        self.command += ["--project-name", self.project, "--file", ROOT / file, *flags]
        self.environment = os.environ | IMAGES | variables

    def __call__(self, *arguments):
        return call(*self.command, *arguments, env=self.environment)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if failure:
            print(self("logs", "--tail=25"))
        self("down", "--volumes", "--timeout=1")

    def container(self, service):
        labels = [f"project={self.project}", f"service={service}"]
        filters = [f"--filter=label=com.docker.compose.{label}" for label in labels]
        return call("docker", "ps", "--all", "--quiet", *filters).strip()
