"""The Helm chart against a real kube-apiserver. With no kubelet, no pod runs."""

import json
import os
import re
import shutil
import socket
import subprocess

import pytest
from etcd import Etcd
from harness import BUILD, ROOT, call, fetch, free_port, wait_for
from nginx import Nginx

pytestmark = pytest.mark.cluster
TOOLS = BUILD / "kubernetes/bin"
CHART = ROOT / "docker/helm"
JOB = "[tls]\nrelays = ['relay']\n[job]\nmodel = \"model/model.safetensors\"  # é {{ x }}\n"
SMALLEST = ["--set=image.repository=fedpress,modelVolume.persistentVolumeClaim.claimName=models"]
DOORS = ["--set=https.enabled=true,https.host=fl.example.org"]
INGRESS = [*DOORS, "--set=https.ingress.enabled=true"]
CLUSTER = [
    *SMALLEST,
    "--set=root.replicas=2,relay.replicas=3,serviceMonitor.enabled=true",
    "--set=etcd.endpoints={etcd-0:2379,etcd-1:2379},etcd.tlsSecret=etcd",
]
LARGEST = [*CLUSTER, *INGRESS]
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


@pytest.mark.parametrize(
    "values", [SMALLEST, CLUSTER, LARGEST], ids=["smallest", "cluster", "largest"]
)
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


@pytest.mark.parametrize("release", ["123", "true", "1e3", "v1.2", "9" * 53])
def test_names_may_look_like_anything_else(site, tool, release):
    values = "image: {tag: 20240101, pullSecrets: [{name: 7}]}\ntlsSecret: 20240102\n"
    (site.folder / "values.yaml").write_text(values + "serviceMonitor: {labels: {on-call: true}}")
    tool("kubectl", "apply", "--filename=-", input=SERVICE_MONITORS)
    tool("kubectl", "wait", "--for=condition=established", "crd", "--all")
    tool("helm", "install", release, CHART, *LARGEST, "--set=job=x", "--values=values.yaml")

    def get(kind):
        selector = f"app.kubernetes.io/instance={release},app.kubernetes.io/component=root"
        [item] = json.loads(tool("kubectl", "get", kind, "-l", selector, "--output=json"))["items"]
        return item

    pod = get("deployment")["spec"]["template"]["spec"]
    [container] = pod["containers"]
    assert container["image"] == "fedpress:20240101"
    assert "20240102" in [volume.get("secret", {}).get("secretName") for volume in pod["volumes"]]
    address = {"name": "FEDPRESS_SERVER__ADDRESS", "value": get("service")["metadata"]["name"]}
    assert address | {"value": address["value"] + ":7878"} in container["env"]


def installed(tool, kind):
    items = json.loads(tool("kubectl", "get", kind, "--output=json"))["items"]
    return {item["metadata"]["name"]: item for item in items}


def container_behind(service, deployments):
    """Fails unless the service leads to one pod, even during an upgrade, and to its door."""
    [deployment] = [
        item["spec"]
        for item in deployments.values()
        if service["spec"]["selector"].items()
        <= item["spec"]["template"]["metadata"]["labels"].items()
    ]
    assert (deployment["replicas"], deployment["strategy"]["type"]) == (1, "Recreate")
    [container] = deployment["template"]["spec"]["containers"]
    [port] = service["spec"]["ports"]
    number = {p["name"]: p["containerPort"] for p in container["ports"]}[port["targetPort"]]
    assert {"name": "FEDPRESS_SERVER__HTTPS", "value": f"[::]:{number}"} in container["env"]
    return container


def start_pod(site, container, grpc_port):
    """Runs the container's command with its environment, but on free ports. Returns its door's."""
    port = free_port()
    env = {variable["name"]: variable["value"] for variable in container["env"]}
    own = [f"listen=127.0.0.1:{grpc_port}", f"https=127.0.0.1:{port}", "monitor="]
    flags = [f"--set=server.{setting}" for setting in [*own, f"state_dir=state-{port}"]]
    site.listening(site.start(*container["args"], *flags, env=env))
    return port


@pytest.mark.parametrize("has_ingress", [True, False], ids=["ingress", "direct"])
def test_clients_train_through_the_door_of_the_root_and_of_each_relay(site, tool, has_ingress):
    job = "[tls]\nrelays = ['relay']\n[job]\nmodel = 'model.safetensors'\nrounds = 2\n"
    (site.folder / "job.toml").write_text(job + "clients_per_round = 3\n")
    values = [*SMALLEST, *(INGRESS if has_ingress else DOORS), "--set=relay.replicas=2"]
    values.append("--set=https.host=fl.localhost")  # libcurl takes such names for loopback.
    tool("helm", "install", "mine", CHART, *values, "--set-file=job=job.toml")
    services, deployments = installed(tool, "services"), installed(tool, "deployments")
    routes = {"fl.localhost": "mine-root-https"}
    routes |= {f"relay-{number}.fl.localhost": f"mine-relay-{number}" for number in range(2)}
    types = [services[name]["spec"]["type"] for name in routes.values()]
    assert types == ["ClusterIP", *2 * ["ClusterIP" if has_ingress else "LoadBalancer"]]

    root_port = free_port()
    site.run("renew", "job.toml", "--host=127.0.0.1", *(f"--host={host}" for host in routes))
    enrolment = [f"--server=127.0.0.1:{root_port}", *(f"--relay={host}" for host in routes)]
    site.run("enroll", "job.toml", "relay", *enrolment, "-o", "relay.toml")
    ports = {
        host: start_pod(site, container_behind(services[name], deployments), grpc_port)
        for (host, name), grpc_port in zip(routes.items(), [root_port, 0, 0], strict=True)
    }
    addresses = {host: f"127.0.0.1:{port}" for host, port in ports.items()}

    if has_ingress:  # Stock nginx plays the controller, and ends TLS.
        rules = installed(tool, "ingresses")["mine-https"]["spec"]["rules"]
        backends = {rule["host"]: rule["http"]["paths"][0]["backend"]["service"] for rule in rules}
        assert backends == {
            host: {"name": name, "port": {"name": services[name]["spec"]["ports"][0]["name"]}}
            for host, name in routes.items()
        }
        proxy = Nginx(site)
        proxy.start(
            http="ssl_certificate ../tls/server.crt; ssl_certificate_key ../tls/server.key;"
            + "".join(
                f"server {{ listen {proxy.address} ssl; server_name {host};"
                f"location / {{ proxy_pass http://{address}; }} }}"
                for host, address in addresses.items()
            )
        )
        addresses = dict.fromkeys(addresses, proxy.address)

    (site.folder / "clients").mkdir()
    for number, (host, address) in enumerate(addresses.items()):
        url = f"https://{address.replace('127.0.0.1', host)}"
        site.run("enroll", "job.toml", number, "--server", url, "-o", f"clients/{number}.toml")
    site.run("clients", program="load_client")
    state = f"--set=server.state_dir=state-{ports['fl.localhost']}"
    record = json.loads(site.run("status", "job.toml", state, "--json", "--round=2"))
    relays = {client["name"]: client.get("relay") for client in record["participants"]}
    assert relays == {"0": None, "1": "relay", "2": "relay"}


def test_the_ingress_has_its_class_secret_hosts_and_annotations(site, tool):
    ingress = {"className": "nginx", "tlsSecret": 2024, "annotations": {"example.org/timeout": 60}}
    hosts = ["east.example.org", "west.example.org"]
    values = {"https": {"ingress": ingress, "relayHosts": hosts}, "relay": {"replicas": 2}}
    (site.folder / "values.json").write_text(json.dumps(values | {"job": JOB}))
    tool("helm", "install", "mine", CHART, *SMALLEST, *INGRESS, "--values=values.json")
    [found] = installed(tool, "ingresses").values()
    assert found["metadata"]["annotations"]["example.org/timeout"] == "60"
    assert found["spec"]["ingressClassName"] == "nginx"
    assert found["spec"]["tls"] == [{"hosts": ["fl.example.org", *hosts], "secretName": "2024"}]
    assert [rule["host"] for rule in found["spec"]["rules"]] == ["fl.example.org", *hosts]


def environments(site, *values, job=JOB):
    """The root's and the relay's, as the chart sets them."""
    (site.folder / "chart-job.toml").write_text(job)
    values = [*SMALLEST, "--set=relay.replicas=1", "--set-file=job=chart-job.toml", *values]
    manifest = call(TOOLS / "helm", "template", CHART, *values, cwd=site.folder)
    found = {}
    for document in manifest.split("\n---\n"):
        if "kind: Deployment" in document:
            variables = re.findall(r'name: (FEDPRESS_\w+), value: "(.*)"', document)
            found["relay" if "relay.toml" in document else "root"] = dict(variables)
    return found["root"], found["relay"]


@pytest.mark.parametrize(
    ("limit", "mib"),
    [("2Gi", 2048), ("512Mi", 512), ("1.5Gi", 1536), ("8G", 7629), ("1e9", 953), (2**30, 1024)],
)
@pytest.mark.parametrize("transfer_mib", [128, 256])
def test_the_connections_fit_the_memory_limit(site, limit, mib, transfer_mib):
    values = [f"--set={part}.resources.limits.memory={limit}" for part in ("root", "relay")]
    for env in environments(site, *values, job=f"{JOB}[limits]\ntransfer_mib = {transfer_mib}"):
        taken = int(env["FEDPRESS_LIMITS__CONNECTIONS"]) * 133 / 1024 + transfer_mib + 40
        assert 0.6 * mib < taken < 0.9 * mib


def test_by_default_a_pod_holds_the_connections_of_the_sizing_table(site):
    for env in environments(site):
        assert 10_000 <= int(env["FEDPRESS_LIMITS__CONNECTIONS"]) < 12_000


@pytest.mark.parametrize(
    ("resources", "threads"),
    [
        ("requests.cpu=100m", "1"),
        ("requests.cpu=3", "3"),
        ("limits.cpu=2500m", "3"),
        ("limits.cpu=4000m", "4"),
        ("limits.cpu=1.5", "2"),
        ("requests=null", None),
    ],
)
def test_the_threads_follow_each_pods_cpu(site, resources, threads):
    root, relay = environments(site, f"--set=relay.resources.{resources}")
    assert (root["FEDPRESS_SERVER__THREADS"], relay.get("FEDPRESS_SERVER__THREADS")) == (
        "1",
        threads,
    )


def test_sizes_in_the_job_file_stand(site):
    root, relay = environments(
        site, job=f"\ufeffserver.threads = 8\n{JOB}[limits]\nconnections = 50"
    )
    assert not {"FEDPRESS_SERVER__THREADS", "FEDPRESS_LIMITS__CONNECTIONS"} & root.keys()
    assert "FEDPRESS_LIMITS__CONNECTIONS" not in relay


def door_settings(env):
    return {name.split("__")[1]: value for name, value in env.items() if "HTTPS" in name}


def test_by_default_the_door_is_shut(site):
    assert list(map(door_settings, environments(site))) == [{}, {}]


@pytest.mark.parametrize(("values", "port"), [(DOORS, ":8443"), (INGRESS, "")])
def test_each_server_takes_sign_ins_at_its_own_host_only(site, values, port):
    urls = [door_settings(env)["URL"] for env in environments(site, *values)]
    assert urls == [f"https://fl.example.org{port}", f"https://relay-0.fl.example.org{port}"]


def test_the_jobs_https_table_stands_and_reaches_the_relays_without_its_url(site):
    table = "[https]\nurl = 'https://cdn.example.org'\ntls = true\nproxies = ['10.0.0.0/8']"
    root, relay = map(door_settings, environments(site, *INGRESS, job=JOB + table))
    assert root == {"HTTPS": "[::]:8443"}
    assert relay == root | {
        "URL": "https://relay-0.fl.example.org",
        "TLS": "true",
        "PROXIES": r"[\"10.0.0.0/8\"]",
    }


# As a kernel that was started with ipv6.disable=1 answers.
WITHOUT_IPV6 = """
#include <errno.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>
int socket(int family, int type, int protocol) {
  if (family != AF_INET6) return syscall(SYS_socket, family, type, protocol);
  errno = EAFNOSUPPORT;
  return -1;
}
"""


@pytest.mark.parametrize("hosts", [["::1", "127.0.0.1"], ["127.0.0.1"]], ids=["both", "IPv4"])
def test_a_pod_answers_in_each_ip_version_that_it_has(site, hosts):
    root, relay = environments(site)
    ports = {"FEDPRESS_SERVER__LISTEN": free_port(), "FEDPRESS_SERVER__MONITOR": free_port()}
    assert all(root[name] == relay[name] for name in ports)
    env = root | {name: f"{root[name].rpartition(':')[0]}:{port}" for name, port in ports.items()}
    if "::1" not in hosts:
        call("cc", "-shared", "-fPIC", "-xc", "-", "-o", site.folder / "v4.so", input=WITHOUT_IPV6)
        env["LD_PRELOAD"] = "./v4.so"
    site.run("init", ".", "--model=model.safetensors")
    site.serve(env=env)
    grpc_port, monitor_port = ports.values()
    for host in hosts:
        socket.create_connection((host, grpc_port)).close()
        assert (
            fetch(f"http://{f'[{host}]' if ':' in host else host}:{monitor_port}/readyz")[0] == 200
        )
    site.run("health", env=env)


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (["--set=root.replicas=2"], "need etcd.endpoints"),
        (["--set=https.enabled=true"], "https.host is required"),
        (["--set=https.ingress.enabled=true"], "needs https.enabled"),
        *[
            ([*DOORS, f"--set=relay.replicas=2,https.relayHosts={{{hosts}}}"], "a host of its own")
            for hosts in ["a", "a,a", "a,b,c", "a,fl.example.org"]
        ],
    ],
)
def test_values_that_cannot_work_are_refused(values, reason):
    with pytest.raises(AssertionError, match=re.escape(reason)):
        call(TOOLS / "helm", "template", CHART, *SMALLEST, "--set=job=x", *values)
