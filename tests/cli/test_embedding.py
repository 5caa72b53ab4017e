"""The SDK as outside projects get it, each in a folder outside the checkout."""

import os
import re
import shutil
import sys

import numpy as np
import pytest
from harness import BUILD, PYTHON_ENVIRONMENT, ROOT, both_doors, call, train_together
from safetensors.numpy import save_file

pytestmark = pytest.mark.skipif(
    not (BUILD / "libfedpress-client.so").exists(), reason="a build with sanitizers is not for apps"
)
slow = pytest.mark.packages
MIB = 2**20

APP = """
cmake_minimum_required(VERSION 3.25)
project(app C CXX)
{get_fedpress}
add_executable(in_c client.c)
add_executable(in_cpp client.cc)
target_link_libraries(in_c PRIVATE fedpress::client)
target_link_libraries(in_cpp PRIVATE fedpress::client)
"""
NO_SERVER_LIBRARIES = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("spdlog", "CLI11")]


def cmake(source, build, *flags):
    call("cmake", "-G", "Ninja", "-S", source, "-B", build, *flags)
    call("cmake", "--build", build, "-j", os.cpu_count())


def build_with_cmake(folder, get_fedpress, *flags):
    shutil.copytree(ROOT / "examples/line_fit", folder)
    (folder / "CMakeLists.txt").write_text(APP.format(get_fedpress=get_fedpress))
    cmake(folder, folder / "build", *flags)
    return [folder / "build/in_c", folder / "build/in_cpp"]


def build_with_pkg_config(prefix, program):
    [found] = prefix.rglob("fedpress-client.pc")
    environment = os.environ | {"PKG_CONFIG_PATH": str(found.parent)}
    flags = call("pkg-config", "--cflags", "--libs", "fedpress-client", env=environment).split()
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    source = ROOT / "examples/line_fit/client.c"
    call("cc", *strict, source, "-o", program, *flags, f"-Wl,-rpath,{found.parents[1]}")
    return program


def use_installation(site, prefix):
    find = "find_package(fedpress 0.1 REQUIRED)"
    clients = build_with_cmake(prefix.parent / "app", find, f"-DCMAKE_PREFIX_PATH={prefix}")
    train_together(site, [*clients, build_with_pkg_config(prefix, prefix.parent / "by_pkg_config")])


def test_the_installed_package_serves_cmake_and_pkg_config(site, tmp_path):
    call("cmake", "--install", BUILD, "--prefix", tmp_path / "first")
    use_installation(site, (tmp_path / "first").rename(tmp_path / "moved"))


def test_c_cpp_and_python_clients_share_each_round(site):
    in_python = [sys.executable, ROOT / "examples/line_fit/client.py"]
    train_together(site, ["line_fit_c", "line_fit_cpp", in_python], PYTHON_ENVIRONMENT)


def test_the_shared_libraries_export_only_what_the_headers_name():
    headers = "".join(path.read_text() for path in (ROOT / "include/fedpress").iterdir())
    words = set(re.findall(r"\w+", headers))
    for name in ["client", "compression"]:
        symbols = call("nm", "-DC", "--defined-only", "-j", BUILD / f"libfedpress-{name}.so")
        for symbol in set(symbols.splitlines()) - {"FEDPRESS_0"}:
            function = re.split(r"[(\[<@]", symbol)[0]
            assert function.startswith("fedpress"), symbol
            assert set(re.findall(r"\w+", function)) <= words, symbol
    assert "grpc" not in call("ldd", BUILD / "libfedpress-compression.so")


@pytest.mark.parametrize(
    ("page", "example"),
    [("c-sdk.md", "client.c"), ("cpp-sdk.md", "client.cc"), ("python-sdk.md", "client.py")],
)
def test_each_languages_page_shows_the_client_that_is_run_here(page, example):
    source = (ROOT / "examples/line_fit" / example).read_text()
    assert source in (ROOT / "docs/reference" / page).read_text()


def memory_rise(site, elements, codecs, state_dir):
    save_file({"w": np.ones(elements, np.float32)}, site.folder / "large.safetensors")
    job = f"rounds = 3\nclients_per_round = 1\n[compression]\n{codecs}"
    site.write_job("large.safetensors", job, server="insecure = true")
    server = site.serve()
    rise = int(site.run(server.address, elements, state_dir, program="memory_probe"))
    server.kill()
    server.wait()
    print(f"{codecs!r}, {state_dir=}: {rise / MIB:.0f} MiB for {4 * elements / MIB:.0f} MiB")
    for large in ("state", "device"):
        shutil.rmtree(site.folder / large, ignore_errors=True)
    return rise


@both_doors
def test_with_a_folder_the_default_codecs_take_a_quarter_of_the_model_plus_16_mib(site):
    assert MIB < memory_rise(site, 25_000_000, "", "device") <= 25_000_000 + 16 * MIB


@pytest.mark.parametrize(
    ("codecs", "state_dir"),
    [
        ("", ""),
        ("upload = 'bf16'\npatch = 'bf16'", ""),
        ("upload = 'entropy'\npatch = 'bf16'", ""),
        ("upload = 'entropy'\npatch = 'bf16'", "device"),
        ("budget_bits = 0.25", "device"),
    ],
)
def test_the_sdk_takes_at_most_three_times_the_model_plus_32_mib(site, codecs, state_dir):
    model_bytes = 120_000_000
    rise = memory_rise(site, model_bytes // 4, codecs, state_dir)
    assert model_bytes < rise <= 3 * model_bytes + 32 * MIB


@slow
def test_the_deb_has_the_program_and_the_sdk(site, tmp_path):
    [deb] = (BUILD / "packages").glob("*.deb")
    assert "libgrpc++" in call("dpkg-deb", "--field", deb, "Depends")
    call("dpkg-deb", "--extract", deb, tmp_path / "root")
    site.program = tmp_path / "root/usr/bin/fedpress"
    unit = (tmp_path / "root/usr/lib/systemd/system/fedpress@.service").read_text()
    assert "ExecStart=fedpress serve" in unit
    use_installation(site, tmp_path / "root/usr")


@slow
def test_a_static_client_only_installation(site, tmp_path):
    flags = ["-DFEDPRESS_SHARED=OFF", "-DFEDPRESS_BUILD_SERVER=OFF", *NO_SERVER_LIBRARIES]
    cmake(ROOT, tmp_path / "build", *flags)
    call("cmake", "--install", tmp_path / "build", "--prefix", tmp_path / "prefix")
    assert not list((tmp_path / "prefix").rglob("*.so"))
    use_installation(site, tmp_path / "prefix")


@slow
def test_fetch_content_from_a_git_url(site, tmp_path):
    commit = call("git", "-C", ROOT, "rev-parse", "HEAD").strip()
    fetch = f"""
    include(FetchContent)
    FetchContent_Declare(fedpress GIT_REPOSITORY "file://{ROOT}" GIT_TAG {commit})
    FetchContent_MakeAvailable(fedpress)"""
    train_together(site, build_with_cmake(tmp_path / "app", fetch, *NO_SERVER_LIBRARIES))


def use_from_pip(site, environment, *requirement):
    """Both the server and the client are those that pip installed."""
    call("/usr/bin/python3", "-m", "venv", environment)
    call(environment / "bin/pip", "install", "-q", *requirement)
    site.program = environment / "bin/fedpress"
    client = shutil.copy(ROOT / "examples/line_fit/client.py", site.folder)
    train_together(site, [[environment / "bin/python", client]])


@slow
def test_the_wheel_needs_nothing_but_pip(site, tmp_path):
    [wheel] = (BUILD / "packages").glob("*manylinux*.whl")
    use_from_pip(site, tmp_path / "venv", wheel)
    [package] = (tmp_path / "venv").glob("lib/*/site-packages/fedpress")
    assert (package / "py.typed").exists()
    for binary in [package / "bin/fedpress", *package.glob("_native*.so")]:
        outside = re.findall(r"(lib[^.]+)\S* => /(?:usr/)?lib", call("ldd", binary))
        # These are all in manylinux's list; libresolv is a part of glibc.
        assert set(outside) <= {"libc", "libgcc_s", "libm", "libresolv", "libstdc++", "libz"}


@slow
@pytest.mark.timeout(1800)
def test_pip_installs_from_a_git_url(site, tmp_path):
    settings = [
        "cmake.build-type=None",  # It builds in half the time.
        "cmake.define.CMAKE_UNITY_BUILD=OFF",  # Batches would hide a missing include.
    ]
    flags = [f"--config-settings={setting}" for setting in settings]
    use_from_pip(site, tmp_path / "venv", *flags, f"git+file://{ROOT}")
