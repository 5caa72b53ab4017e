"""abidiff finds no change to the shared libraries, or to the public types, but additions."""

import re
import shutil
import subprocess
import tempfile

import pytest
from builds import TODAY
from harness import call

pytestmark = pytest.mark.compat

# What the public classes and the C handles only point to.
PRIVATE_TYPES = """[suppress_type]
name_regexp = ^fedpress::(internal::.*|CodecRegistry::Entry|EncodedTensor::Contents)$
drop = yes

[suppress_type]
name_regexp = ^fedpress_(options|client|task|model)$
drop = yes
"""
# A type that moves into a new inline namespace is another type to the linker, so its function in
# the probe gets another symbol. The libraries must then keep the functions that take the old type.
MOVED_TYPES = """[suppress_function]
change_kind = deleted-function
symbol_name_regexp = Use_
"""


def abidiff(old, new, suppressions, *flags):
    """Its report, or nothing if only functions, enumerators and the like were added."""
    with tempfile.NamedTemporaryFile("w") as file:
        print(suppressions, file=file, flush=True)
        flags += ("--no-added-syms", "--fail-no-debug-info", "--suppressions", file.name)
        done = subprocess.run(["abidiff", *flags, old, new], capture_output=True, text=True)
    assert done.returncode in (0, 4, 12), done.stdout + done.stderr  # The others are errors.
    return done.stdout if done.returncode else ""


@pytest.mark.thorough
@pytest.mark.parametrize("library", ["libfedpress-compression.so", "libfedpress-client.so"])
def test_a_library_has_only_grown(release, library):
    report = abidiff(release.debug / library, TODAY.debug / library, PRIVATE_TYPES)
    assert not report, report


def probe_source(headers):
    """Code whose ABI has every type, constant and C function that these headers declare.

    That goes beyond the libraries, whose functions do not lead to a plug-in's table or to what
    callbacks are given; and it takes seconds to compile.
    """
    files = sorted(headers.glob("fedpress/*.h"))
    text = "\n".join(file.read_text() for file in files)
    text = re.sub(r"//.*|^template .*\nclass .*", "", text, flags=re.MULTILINE)
    kinds = r"^(?:typedef )?(?:struct|class|enum class|enum) (?:\[\[nodiscard\]\] )?(\w+)[^;\n]*\{"
    lines = [f'#include "fedpress/{file.name}"' for file in files] + ["using namespace fedpress;"]
    types = {name: name for name in re.findall(kinds, text, re.MULTILINE)}
    types["Result"] = "Result<Receipt>"
    lines += [f"void Use_{name}({type_}*) {{}}" for name, type_ in types.items()]
    for name in re.findall(r"\b(fedpress_\w+)\(", text):
        lines.append(f'extern "C" void Use_{name}(decltype(&{name})) {{}}')
    for name in re.findall(r"^inline constexpr \w+ (k\w+) =", text, re.MULTILINE):
        lines.append(f'extern "C" void Use_{name}(char (*)[{name}]) {{}}')
    return "\n".join(lines)


def compile_probe(release, headers, folder):
    source, library = folder / "probe.cc", folder / "probe.so"
    source.write_text(probe_source(release.source / "include"))
    flags = ["-std=c++20", "-g", "-femit-class-debug-always", "-shared", "-fPIC"]
    call("g++", *flags, "-I", headers, source, "-o", library)
    return library


@pytest.fixture(scope="module")
def released_probe(release, tmp_path_factory):
    return compile_probe(release, release.source / "include", tmp_path_factory.mktemp("released"))


def test_the_public_types_are_as_they_were(release, released_probe, tmp_path):
    probe = compile_probe(release, TODAY.source / "include", tmp_path)
    report = abidiff(released_probe, probe, MOVED_TYPES)
    assert not report, report


def changed_probe(release, folder, edits):
    headers = shutil.copytree(release.source / "include", folder / "include")
    for name, old, new in edits:
        file = headers / "fedpress" / name
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new, 1))
    return compile_probe(release, headers, folder)


def test_breaks_would_be_noticed(release, released_probe, tmp_path):
    breaks = {
        "ClientOptions": ("client.h", "std::string peer_ca;", "std::string peer_ca; int more;"),
        "Receipt": ("report.h", "bool accepted = false;", "bool accepted = false, in_padding;"),
        "Progress": ("client.h", "uint64_t bytes_done", "double bytes_done"),
        "FedpressCodecTable": (
            "codec_table.h",
            "void (*free_plan)(void*",
            "int (*free_plan)(void*",
        ),
        "ChunkEncoder": (
            "codec.h",
            "virtual ~ChunkEncoder",
            "virtual void F() {} virtual ~ChunkEncoder",
        ),
        "Role": ("tensor.h", "kLocal = 3", "kLocal = 4"),
        "fedpress_task_round": (
            "c_api.h",
            "uint32_t fedpress_task_round(",
            "uint64_t fedpress_task_round(",
        ),
        "kCodecStateBytes": ("codec.h", "kCodecStateBytes = 32", "kCodecStateBytes = 64"),
    }
    probe = changed_probe(release, tmp_path, breaks.values())
    report = abidiff(released_probe, probe, MOVED_TYPES, "--redundant")
    assert [name for name in breaks if f"Use_{name}(" not in report] == []


@pytest.mark.thorough
def test_additions_are_no_break(release, released_probe, tmp_path):
    additions = [
        ("client.h", "void GiveBack();", "void GiveBack(); void GiveBack(std::string_view why);"),
        ("client.h", "struct CheckInResult {", "struct New { int a; }; struct CheckInResult {"),
        (
            "encoded_tensor.h",
            "struct EncodeOptions {",
            "inline namespace v2 { struct EncodeOptions {",
        ),
        ("encoded_tensor.h", "depend on it.\n};", "\nint more; }; }"),
        ("status.h", "kUnauthenticated = 11,", "kUnauthenticated = 11, kNew = 12,"),
        ("c_api.h", "FEDPRESS_EVALUATE = 1", "FEDPRESS_EVALUATE = 1, FEDPRESS_NEW = 2"),
    ]
    report = abidiff(released_probe, changed_probe(release, tmp_path, additions), MOVED_TYPES)
    assert not report, report
