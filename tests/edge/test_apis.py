"""The Java and JavaScript APIs' own behaviour. The checks are in those languages, in apps/."""

import re
import subprocess

import ml_dtypes
import numpy as np
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from devices import APPS, EDGE, NODE
from harness import ROOT, call, train_together

pytestmark = pytest.mark.edge

MODEL = {
    "w": np.arange(6, dtype=np.float32).reshape(2, 3),
    "half": np.array([1.5, -2], ml_dtypes.bfloat16),
    "count": np.array(7),
    "mine": np.zeros(2, np.float32),
}
CONFIG = {"rate": 0.5, "epochs": 3, "greeting": "grüß 😀", "on": True, "sizes": [1, 2]}
JAVA = re.findall(r"static void (check\w+)\(", (APPS / "ApiChecks.java").read_text())
JAVASCRIPT = re.findall(r"async (check\w+)\(", (APPS / "api_checks.js").read_text())
CHECKS = [("jvm", check) for check in JAVA] + [("node", check) for check in JAVASCRIPT]


def enroll_with_keystore(door, key):
    request = x509.CertificateSigningRequestBuilder().subject_name(x509.Name([]))
    pem = request.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    (door.site.folder / "request.pem").write_bytes(pem)
    name = type(key).__name__[:2].lower()
    door.enroll(name, "--request", "request.pem", "--keystore")
    pkcs8 = serialization.PrivateFormat.PKCS8
    der = key.private_bytes(serialization.Encoding.DER, pkcs8, serialization.NoEncryption())
    (door.site.folder / f"{name}.der").write_bytes(der)


@pytest.mark.parametrize(("name", "check"), CHECKS)
def test_api(site, open_door, device, name, check):
    model, rules = MODEL, [{"match": "mine", "role": "local"}, {"match": "tied", "same_as": "w"}]
    if "Shipped" in check:
        model = MODEL | {"base": np.arange(5000, dtype=np.float32)}
        rules.append({"match": "base", "role": "frozen"})
    door = open_door(model, job={"rounds": 3, "config": CONFIG}, layer=rules)
    door.enroll("a")
    door.enroll("b")
    if "Keystore" in check:
        enroll_with_keystore(door, ec.generate_private_key(ec.SECP256R1()))
        enroll_with_keystore(door, rsa.generate_private_key(65537, 2048))
    if name == "jvm":
        runner = [*device.java, "ApiChecks"]
    else:
        runner = [NODE, "--expose-gc", device.folder / "api_checks.js"]
    output = call(*runner, check, cwd=site.folder, env=device.environment, timeout=120)
    assert output == "passed\n"  # So the JVM's checks of JNI have said nothing either.


def test_the_typings_catch_a_misspelt_option(device_named):
    folder = device_named("node").folder
    (folder / "app.ts").write_text(
        'import { Client, type Task } from "fedpress";\n'
        'const client = await Client.create({ credentials: "", stateDir: "a" });\n'
        "export const task: Task | null = await client.nextTask({ timeoutMs: 5 });\n"
        'await Client.create({ credentials: "", stateDri: "a" });\n'
    )
    tsc = [NODE, EDGE / "web-tools/lib/node_modules/typescript/bin/tsc"]
    flags = ["--strict", "--noEmit", "--module", "nodenext", "--target", "es2022"]
    done = subprocess.run([*tsc, *flags, "app.ts"], cwd=folder, capture_output=True, text=True)
    [error] = done.stdout.splitlines()
    assert error.startswith("app.ts(4,")


@pytest.mark.cross
@pytest.mark.parametrize("door", ["https"])
def test_the_kotlin_example_finds_its_line(site, device_named, tmp_path):
    jvm = device_named("jvm")
    source = ROOT / "examples/line_fit/client.kt"
    app = tmp_path / "app.jar"
    call(
        EDGE / "app-tools/libexec/kotlin/bin/kotlinc",
        "-Werror",
        "-cp",
        jvm.jar,
        "-include-runtime",
        "-d",
        app,
        source,
    )
    train_together(site, [[jvm.java[0], "-cp", f"{jvm.jar}:{app}", "ClientKt"]], jvm.environment)


@pytest.mark.parametrize(
    ("page", "example"), [("jvm-sdk.md", "client.kt"), ("web-sdk.md", "client.mjs")]
)
def test_each_languages_page_shows_the_client_that_is_run_here(page, example):
    source = (ROOT / "examples/line_fit" / example).read_text()
    assert source in (ROOT / "docs/reference" / page).read_text()
