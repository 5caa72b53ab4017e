"""Docker, for tests that start their own containers."""

import json
import os
import subprocess
import uuid

from harness import ROOT, call

IMAGES = {"SERVER_IMAGE": "fedpress-test-server", "EXAMPLE_IMAGE": "fedpress-test-example"}


def build_image(tag, *arguments, **options):
    call("docker", "build", "--network=host", "--tag", tag, *arguments, **options)


def build_images():
    for target in ["server", "example"]:
        flags = ["--file=docker/Dockerfile", "--build-arg=BASE=fedpress-test-base"]
        build_image(f"fedpress-test-{target}", *flags, "--target", target, ".", cwd=ROOT)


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
