"""Each place where the edge SDK runs, made from its package in a folder outside the checkout."""

import functools
import json
import os
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from browser import open_chromium
from harness import ROOT, call

EDGE = ROOT / "build-edge"
APPS = Path(__file__).parent / "apps"
NODE = shutil.which("node", path=f"{os.environ['PATH']}:{EDGE / 'web-tools/bin'}")
WITH_ZIG = os.environ | {"PATH": f"{os.environ['PATH']}:{EDGE / 'cross-tools/bin'}"}
WINE = os.environ | {"WINEPREFIX": str(EDGE / "wine"), "WINEDEBUG": "-all", "LANG": "C.UTF-8"}

# Each one's name for Zig, and what runs its programs. The CPUs have NEON and nothing newer.
CROSS = {
    "musl-arm64": ("aarch64-linux-musl", ["/usr/bin/qemu-aarch64", "-cpu", "cortex-a53"]),
    "musl-armv7": ("arm-linux-musleabihf", ["/usr/bin/qemu-arm", "-cpu", "cortex-a7"]),
    "windows-x86_64": ("x86_64-windows-gnu", ["/usr/lib/wine/wine64"]),
}
QUICK = ["linux-x86_64", "jvm", "node", "chromium"]


def each(*names):
    """Those that need a cross build are left out of the quick run."""
    marked = [pytest.param(name, marks=[pytest.mark.cross] * (name in CROSS)) for name in names]
    return pytest.mark.parametrize("name", marked)


def package(pattern):
    [found] = (ROOT / "build/packages").glob(pattern)
    return found


def unpack(target, folder):
    shutil.unpack_archive(package(f"fedpress-edge-*-{target}.*"), folder)
    [archive] = folder.glob("fedpress-edge-*")
    return archive


def cmake(source, build, *flags, env=None):
    call("cmake", "-G", "Ninja", "-S", source, "-B", build, *flags, env=env)
    call("cmake", "--build", build, "-j", os.cpu_count(), env=env)


def tasks_in(log):
    """What a probe has printed: (round, resumed, download bytes, hash) for each task."""
    lines = [line.split() for line in log.splitlines() if line.startswith("task ")]
    return [tuple(map(int, line[1:])) for line in lines]


class Program:
    """A device whose apps are commands: `example` fits a line, and `probe` trains anything."""

    environment = None

    def start_probe(self, site, credentials, state_dir, step=1, round_to_die_in=0):
        program, *arguments = [*self.probe, credentials.name, state_dir, step, round_to_die_in]
        return site.start(*arguments, program=program, env=self.environment)


class Native(Program):
    def __init__(self, target, folder):
        self.archive = unpack(target, folder)
        prefixes, flags, runner, suffix = [self.archive], [], [], ""
        if target in CROSS:
            triple, runner = CROSS[target]
            curl = EDGE / f"curl-{target}"
            for_zig = [f"-DZIG_TARGET={triple}"]
            sources = f"-DFEDPRESS_SOURCES_DIR={EDGE / 'sources'}"
            cmake(APPS.parent / "curl", curl, *for_zig, sources, env=WITH_ZIG)
            prefixes.append(curl / "prefix")
            flags = [*for_zig, "--toolchain", self.archive / "zig.cmake"]
        flags += [
            f"-DARCHIVE={self.archive}",
            f"-DCMAKE_PREFIX_PATH={';'.join(map(str, prefixes))}",
        ]
        apps = shutil.copytree(APPS, folder / "apps")
        cmake(apps, folder / "build", *flags, env=WITH_ZIG if target in CROSS else None)
        if target.startswith("windows"):
            self.environment, suffix = WINE, ".exe"
            shutil.copy(self.archive / "bin/libfedpress-edge.dll", folder / "build")
        self.probe = [*runner, folder / f"build/probe{suffix}"]
        self.example = [*runner, folder / f"build/edge_client{suffix}"]


class Jvm(Program):
    environment = os.environ | {"LANG": "C.UTF-8"}

    def __init__(self, folder):
        self.jar = shutil.copy(package("fedpress-*.jar"), folder)
        sources = [*APPS.glob("*.java"), ROOT / "examples/line_fit/LineFit.java"]
        call("javac", "-encoding", "UTF-8", "-cp", self.jar, "-d", folder, *sources)
        self.java = [shutil.which("java"), "-Xcheck:jni", "-ea", "-cp", f"{self.jar}:{folder}"]
        self.probe = [*self.java, "Probe"]
        self.example = [*self.java, "LineFit"]


def install_npm_package(folder):
    shutil.copytree(APPS, folder, dirs_exist_ok=True)
    (folder / "package.json").write_text('{"type": "module"}')
    flags = ["--offline", "--no-audit", "--no-fund", "--cache", folder / "cache"]
    npm = Path(NODE).with_name("npm")
    call(NODE, npm.resolve(), "install", *flags, package("fedpress-*.tgz"), cwd=folder)


class Node(Program):
    # Each test's server has its authority there.
    environment = os.environ | {"NODE_EXTRA_CA_CERTS": "tls/ca.crt"}

    def __init__(self, folder):
        install_npm_package(folder)
        self.folder = folder
        self.probe = [NODE, folder / "node_probe.js"]
        self.example = [NODE, shutil.copy(ROOT / "examples/line_fit/client.mjs", folder)]


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class Chromium:
    """Its probe is a page, and dies by being reloaded."""

    def __init__(self, folder, cleanup):
        install_npm_package(folder)
        pages = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=folder))
        threading.Thread(target=pages.serve_forever, daemon=True).start()
        cleanup.callback(pages.shutdown)
        self.url = f"http://127.0.0.1:{pages.server_port}/probe.html"
        self.driver = cleanup.enter_context(open_chromium("ignore-certificate-errors"))

    def start_probe(self, site, credentials, state_dir, step=1, round_to_die_in=0):
        self.driver.get(self.url)
        options = {"credentials": credentials.read_text(), "step": step}
        options["stateDir"] = state_dir and f"{site.folder}/{state_dir}"
        options["roundToDieIn"] = round_to_die_in
        self.driver.execute_script(f"start({json.dumps(options)})")
        return self

    def log(self):
        return self.driver.execute_script("return lines.join('\\n')")

    def wait(self, seconds):
        self.driver.set_script_timeout(seconds)
        return self.driver.execute_script("return exitCode")

    def kill(self):
        self.driver.refresh()
