"""The Helm chart against a real kube-apiserver. With no kubelet, no pod runs."""

import json
import os
import shutil
import subprocess

import pytest
from etcd import Etcd
from harness import BUILD, ROOT, call, free_port, wait_for

pytestmark = pytest.mark.cluster
TOOLS = BUILD / "kubernetes/bin"
CHART = ROOT / "docker/helm"
JOB = "[tls]\nrelays = ['relay']\n[job]\nmodel = \"model/model.safetensors\"  # é {{ x }}\n"
SMALLEST = ["--set=image.repository=fedpress,modelVolume.persistentVolumeClaim.claimName=models"]
LARGEST = [
    *SMALLEST,
    "--set=root.replicas=2,relay.replicas=3,serviceMonitor.enabled=true",
    "--set=etcd.endpoints={etcd-0:2379,etcd-1:2379},etcd.tlsSecret=etcd",
]
# It stands in for the Prometheus Operator's, and checks no field.
SERVICE_MONITORS = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: ServiceMonitor, plural: servicemonitors}
  versions:
    - {name: v1, served: true, storage: true,
       schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
"""


@pytest.fixture
def tool(site):
    """Runs helm or kubectl against a new API server, which must have nothing to warn of."""
    port = free_port()
    site.run("init", ".", "--model=model.safetensors")
    (site.folder / "tokens").write_text("token,admin,1,system:masters\n")
    site.start(
        f"--etcd-servers=http://{Etcd(site).addresses[0]}",
        *[f"--secure-port={port}", "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"],
        *["--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24"],
        *["--tls-cert-file=tls/server.crt", "--tls-private-key-file=tls/server.key"],
        *["--service-account-key-file=tls/ca.crt", "--service-account-signing-key-file=tls/ca.key"],
        *["--service-account-issuer=test", "--token-auth-file=tokens"],
        program=TOOLS / "kube-apiserver",
    )
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "tls/ca.crt"}
    config = {"current-context": "test", "clusters": [{"name": "test", "cluster": cluster}]}
    config["users"] = [{"name": "test", "user": {"token": "token"}}]
    config["contexts"] = [{"name": "test", "context": {"cluster": "test", "user": "test"}}]
    (site.folder / "config").write_text(json.dumps(config))
    (site.folder / "config").chmod(0o600)
    options = {"env": os.environ | {"KUBECONFIG": "config", "HOME": str(site.folder)}}
    options |= {"cwd": site.folder, "capture_output": True, "text": True}
    ready = [TOOLS / "kubectl", "get", "--raw=/readyz"]
    wait_for(lambda: subprocess.run(ready, **options).returncode == 0)

    def run(program, *arguments, **more):
        done = subprocess.run([TOOLS / program, *arguments], **options, **more)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run


@pytest.mark.parametrize("values", [SMALLEST, LARGEST], ids=["smallest", "largest"])
def test_the_chart_installs_under_the_restricted_pod_standard(site, tool, values):
    (site.folder / "job.toml").write_text(JOB)
    values = [CHART, *values, "--set-file=job=job.toml"]
    tool("helm", "lint", "--strict", *values)
    tool("kubectl", "apply", "--filename=-", input=SERVICE_MONITORS)
    tool("kubectl", "wait", "--for=condition=established", "crd", "--all")
    tool("kubectl", "label", "namespace", "default", "pod-security.kubernetes.io/warn=restricted")
    manifest = tool("helm", "template", "mine", *values)
    tool("kubectl", "apply", "--dry-run=server", "--validate=strict", "-f-", input=manifest)
    tool("helm", "install", "mine", *values)

    def get(kind):
        return json.loads(tool("kubectl", "get", kind, "mine-root", "--output=json"))

    # The program takes the job and the environment that the API server now holds for the root.
    assert get("configmap")["data"]["job.toml"] == JOB
    [container] = get("deployment")["spec"]["template"]["spec"]["containers"]
    (site.folder / "model").mkdir()
    shutil.copy(site.folder / "model.safetensors", site.folder / "model")
    shutil.copytree(site.folder / "tls", site.folder / "etcd")
    for extension in ["crt", "key"]:
        (site.folder / f"etcd/server.{extension}").rename(site.folder / f"etcd/tls.{extension}")
    env = {variable["name"]: variable["value"] for variable in container["env"]}
    site.run(*container["args"], "--check", env=env)


def test_several_roots_without_etcd_are_refused():
    with pytest.raises(AssertionError, match=r"need etcd\.endpoints"):
        call(TOOLS / "helm", "template", CHART, *SMALLEST, "--set=job=x,root.replicas=2")
