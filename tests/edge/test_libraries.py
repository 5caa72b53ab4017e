"""What each package's library weighs, needs and shows."""

import gzip
import re
import shutil

import pytest
from devices import EDGE, WITH_ZIG, cmake, each, package, unpack
from harness import ROOT, call, train_together

pytestmark = pytest.mark.edge

MB = 1_000_000
C_API = set(re.findall(r"\b(fedpress_\w+)\(", (ROOT / "include/fedpress/c_api.h").read_text()))


def llvm(tool, *arguments):
    return call(EDGE / f"cross-tools/bin/llvm-{tool}", *arguments)


def test_the_linux_library_needs_only_the_runtimes(tmp_path):
    library = unpack("linux-x86_64", tmp_path) / "lib/libfedpress-edge.so"
    assert library.stat().st_size < 2 * MB
    needed = re.findall(r"NEEDED +([^.]+)", call("objdump", "-p", library))
    assert set(needed) <= {"libc", "libm", "libstdc++", "libgcc_s", "ld-linux-x86-64"}
    assert set(call("nm", "-Dj", "--defined-only", library).split()) == C_API


@each("musl-arm64", "musl-armv7")
def test_a_static_library_shows_only_the_c_api(name, tmp_path):
    archive = unpack(name, tmp_path)
    library = archive / "lib/libfedpress-edge.a"
    shown = llvm("nm", "-j", "--extern-only", "--defined-only", library).split()
    assert set(shown) - {"fedpress-edge.o:"} == C_API


@pytest.mark.cross
def test_the_dll_needs_only_windows(tmp_path):
    library = unpack("windows-x86_64", tmp_path) / "bin/libfedpress-edge.dll"
    assert library.stat().st_size < 2 * MB
    needed = re.findall(r"Name: (\S+)\.dll", llvm("readobj", "--coff-imports", library))
    outside_the_runtime = {name.lower() for name in needed if not name.startswith("api-ms-win-")}
    assert {"kernel32"} <= outside_the_runtime <= {"kernel32", "bcrypt", "ws2_32", "advapi32"}
    assert set(re.findall(r"Name: (\w+)", llvm("readobj", "--coff-exports", library))) == C_API


@pytest.mark.cross
def test_an_app_links_against_the_macos_library(tmp_path):
    archive = unpack("macos-arm64", tmp_path)
    library = archive / "lib/libfedpress-edge.dylib"
    assert library.stat().st_size < 2 * MB
    shown = llvm("nm", "-Cj", "--extern-only", "--defined-only", library).splitlines()
    of_the_runtime = ("operator new", "operator delete", "__mh_dylib_header", "___dso_handle")
    own = {name for name in shown if not name.startswith(of_the_runtime)}
    assert own == {f"_{name}" for name in C_API}
    used = llvm("objdump", "--macho", "--dylibs-used", library)
    assert re.findall(r"^\t(\S+)", used, re.MULTILINE) == [
        "@rpath/libfedpress-edge.0.dylib",
        "/usr/lib/libSystem.B.dylib",
    ]
    source = ROOT / "examples/line_fit/client.c"
    flags = ["-target", "aarch64-macos", f"-I{archive / 'include'}", "-o", tmp_path / "app"]
    call("zig", "cc", *flags, source, library, env=WITH_ZIG)
    needed = llvm("objdump", "--macho", "--dylibs-used", tmp_path / "app")
    assert "@rpath/libfedpress-edge.0.dylib" in needed


def test_a_page_loads_under_640_kb(tmp_path):
    shutil.unpack_archive(package("fedpress-*.tgz"), tmp_path)
    files = [file for file in (tmp_path / "package").iterdir() if file.suffix in (".js", ".wasm")]
    assert any(file.suffix == ".wasm" for file in files)
    assert sum(len(gzip.compress(file.read_bytes())) for file in files) < 640_000


@pytest.mark.cross
def test_the_java_sources_compile_against_android_6(tmp_path):
    android = EDGE / "android/usr/lib/android-sdk/platforms/android-23/android.jar"
    sources = (ROOT / "client/bindings/jvm/fedpress").glob("*.java")
    call(
        "javac", "-source", "8", "-target", "8", "-bootclasspath", android, "-d", tmp_path, *sources
    )


@pytest.mark.cross
@pytest.mark.parametrize("door", ["https"])
def test_an_app_that_builds_it_as_part_of_itself_trains(site, tmp_path):
    app = shutil.copytree(ROOT / "examples/edge", tmp_path / "app")
    fetch = f"""
    include(FetchContent)
    set(FEDPRESS_EDGE ON)
    FetchContent_Declare(fedpress SOURCE_DIR "{ROOT}")
    FetchContent_MakeAvailable(fedpress)"""
    lists = app / "CMakeLists.txt"
    text, found = re.subn(r"find_package\(fedpress-edge.*", fetch, lists.read_text())
    assert found
    lists.write_text(text)
    cmake(app, tmp_path / "build", f"-DFEDPRESS_SOURCES_DIR={EDGE / 'sources'}")
    assert "fedpress" not in call("ldd", tmp_path / "build/edge_client")
    train_together(site, [[tmp_path / "build/edge_client"]])
