"""The .proto and .fbs files only grow."""

import json
import re
import shutil
import subprocess

import pytest
from builds import TODAY
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from harness import call

pytestmark = pytest.mark.compat


def proto_facts(source, scratch):
    """All that a peer, or code generated for one, relies on."""
    call("protoc", "-I", source, "-o", scratch / "descriptors", *source.glob("proto/*.proto"))

    def facts_of(scope, messages, enums):
        for enum in enums:
            yield from (f"{scope}.{enum.name}.{each.name} = {each.number}" for each in enum.value)
        for message in messages:
            name = f"{scope}.{message.name}"
            yield name
            for field in message.field:
                oneof = field.HasField("oneof_index") and message.oneof_decl[field.oneof_index].name
                kind = f"type {field.type_name or field.type}, label {field.label}, oneof {oneof}"
                yield f"{name}.{field.name} = {field.number}: {kind}"
            yield from facts_of(name, message.nested_type, message.enum_type)

    for file in FileDescriptorSet.FromString((scratch / "descriptors").read_bytes()).file:
        yield from facts_of(file.package, file.message_type, file.enum_type)
        for service in file.service:
            for method in service.method:
                takes = "stream " * method.client_streaming + method.input_type
                gives = "stream " * method.server_streaming + method.output_type
                yield f"{file.package}.{service.name}/{method.name}({takes}) returns ({gives})"


def joined_schema(source, folder):
    """One file that includes all the .fbs files, with the root table that flatc asks for."""
    shutil.copytree(source / "schema", folder)
    includes = "".join(f'include "{file.name}";\n' for file in sorted(folder.glob("*.fbs")))
    (folder / "all.fbs").write_text(includes + "table All {}\nroot_type All;\n")
    return folder / "all.fbs"


def flatbuffers_facts(schema):
    """What `flatc --conform` lets through: removals, a struct that grows, a new required field."""
    call("flatc", "--jsonschema", "--cpp", "--gen-all", "-o", schema.parent, schema)
    described = json.loads(schema.with_name("all.schema.json").read_text())
    for name, definition in described["definitions"].items():
        yield f"{name} requires {sorted(definition.get('required', []))}"
        yield from (f"{name}.{value}" for value in definition.get("enum", []))
        for field, facts in definition.get("properties", {}).items():
            yield f"{name}.{field}" + " is deprecated" * facts.get("deprecated", False)
    header = schema.with_name("all_generated.h").read_text()
    for name, size in re.findall(r"FLATBUFFERS_STRUCT_END\((\w+), (\d+)\)", header):
        yield f"{name} has {size} bytes"


def breaks(old, new, scratch):
    """What the schemas in the source tree `new` have lost or changed of those in `old`."""
    before, after = joined_schema(old, scratch / "old"), joined_schema(new, scratch / "new")
    lost = set(proto_facts(old, scratch)) - set(proto_facts(new, scratch))
    lost |= set(flatbuffers_facts(before)) - set(flatbuffers_facts(after))
    conform = subprocess.run(["flatc", "--conform", before, after], capture_output=True, text=True)
    if conform.returncode:
        lost.add((conform.stdout + conform.stderr).strip().splitlines()[-1])  # After its usage.
    return sorted(lost)


def test_the_schemas_have_only_grown(release, tmp_path):
    assert breaks(release.source, TODAY.source, tmp_path) == []


def breaks_after(release, folder, name, old, new):
    for part in ["proto", "schema"]:
        shutil.copytree(release.source / part, folder / part)
    [file] = folder.glob(f"*/{name}")
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new, 1))
    return breaks(release.source, folder, folder)


@pytest.mark.parametrize(
    ("name", "old", "new", "named"),
    [
        ("federation.proto", "bool is_last = 13;", "", "is_last"),
        ("federation.proto", "bool is_last = 13;", "bool is_last = 99;", "is_last"),
        ("federation.proto", "fixed64 seed", "uint64 seed", "seed"),
        ("federation.proto", "TOO_LATE = 2", "TOO_LATE = 99", "TOO_LATE"),
        ("federation.proto", "stream DownloadResponse", "DownloadResponse", "Download"),
        ("chunk.fbs", "tensor:uint;", "first:uint; tensor:uint;", "tensor"),
        ("chunk.fbs", "checksum:ulong", "checksum:uint", "checksum"),
        ("chunk.fbs", "(required);", "(required); more:string (required);", "requires"),
        ("compress_type.fbs", "MASKED = 9", "MASKED = 99", "MASKED"),
        ("compress_type.fbs", "ZSTD = 8,", "", "ZSTD"),
        ("relay.fbs", "clip_vote:double;", "", "clip_vote"),
        ("relay.fbs", "clip_vote:double;", "clip_vote:double (deprecated);", "clip_vote"),
        ("secure.fbs", "ring_bits:ushort;", "ring_bits:ushort; more:ulong;", "Accord"),
    ],
)
def test_a_break_would_be_noticed(release, tmp_path, name, old, new, named):
    assert named in "\n".join(breaks_after(release, tmp_path, name, old, new))


@pytest.mark.parametrize(
    ("name", "old", "more"),
    [
        ("federation.proto", "bool is_last = 13;", "string more = 99;"),
        ("relay.fbs", "clip_vote:double;", "more:string;"),
        ("compress_type.fbs", "MASKED = 9,", "MORE = 99,"),
    ],
)
def test_an_addition_is_no_break(release, tmp_path, name, old, more):
    assert breaks_after(release, tmp_path, name, old, old + more) == []
