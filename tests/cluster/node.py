"""A Kubernetes cluster of one node, as plain processes inside confine.sh. Nothing here enforces a NetworkPolicy.

The addresses are of the ranges kept for documentation, and exist only in the private network namespace.
"""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import time
from pathlib import Path

from tests.cluster.images import ARCHIVES, PAUSE, TAG
from tests.helm.charts import CHECKOUT
from tests.support.programs import find_program

NODE, PODS, SERVICES = "203.0.113.1", "192.0.2.0/24", "198.51.100.0/24"
LOOPBACK = "203.0.113.2"
"""The address at which a Pod reaches the servers that a test runs on loopback."""
LOGS = Path("/var/log")

CONTAINERD = f"""
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE}:{TAG}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{bin_dir = "/usr/lib/cni", conf_dir = "/run/cni-settings"}}
"""
NETWORK = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": PODS, "routes": [{"dst": "0.0.0.0/0"}]}}],
}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "address": "127.0.0.1",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "clusterDNS": [NODE],
    "clusterDomain": "cluster.local",
    "resolvConf": "",
    "failSwapOn": False,
    "oomScoreAdj": 0,
    "syncFrequency": "5s",
    "volumePluginDir": "/var/lib/kubelet/volume-plugins",
    # A full disk must not evict the Pods, or delete images that no registry can give back.
    "evictionHard": {"memory.available": "100Mi"},
    "imageGCHighThresholdPercent": 100,
}
COREDNS = f". {{\n bind {NODE}\n kubernetes cluster.local {{\n kubeconfig kubeconfig test\n noendpoints\n }}\n}}\n"


def from_pods(url):
    return url.replace("127.0.0.1", LOOPBACK)


class Node:
    def __init__(self, folder):
        self.folder = folder
        self.env = {"PATH": f"{os.environ['PATH']}:/usr/sbin", "HOME": folder, "KUBECONFIG": folder / "kubeconfig"}
        self.env["TMPDIR"] = os.environ["TMPDIR"]

    def attempt(self, *command, input=None):
        options = {"capture_output": True, "encoding": "utf-8", "cwd": self.folder, "env": self.env, "timeout": 400}
        return subprocess.run(command, input=input or "", **options)

    def run(self, *command, input=None):
        done = self.attempt(*command, input=input)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def kubectl(self, *arguments, input=None):
        return self.run(find_program("kubectl", "kubernetes"), *arguments, input=input)

    def get(self, namespace, *arguments):
        return json.loads(self.kubectl("get", "--namespace", namespace, "--output", "json", *arguments))

    def apply(self, kind, name, namespace=None, **fields):
        manifest = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": namespace}, **fields}
        self.kubectl("apply", "--filename", "-", input=json.dumps(manifest))

    def new_namespace(self, name):
        self.kubectl("create", "namespace", name)
        self.kubectl("label", "namespace", name, "pod-security.kubernetes.io/enforce=restricted")

    def install(self, chart, namespace, values, *arguments):
        """Install or upgrade a release named as its chart, and wait until its Pods are ready."""
        command = ["upgrade", "--install", chart, f"charts/{chart}", "--namespace", namespace, "--wait", *arguments]
        self.run(find_program("helm"), *command, "--values", "-", input=json.dumps(values))

    def helm_test(self, release, namespace):
        return self.attempt(find_program("helm"), "test", release, "--namespace", namespace, "--logs")

    def expose(self, namespace, service, port="http"):
        """A URL on loopback, from which kube-proxy leads to the same Pods and port as the Service does."""
        spec, name = self.get(namespace, "service", service)["spec"], f"{service}-{port}"
        ports = [{"port": 80, "targetPort": it["targetPort"]} for it in spec["ports"] if it["name"] == port]
        self.apply("Service", name, namespace, spec={"type": "NodePort", "selector": spec["selector"], "ports": ports})
        number = self.get(namespace, "service", name)["spec"]["ports"][0]["nodePort"]
        until(lambda: f"{namespace}/{name} ->" in self.run("iptables-save", "-t", "nat"), "route to " + name)
        return f"http://127.0.0.1:{number}"


def until(check, what, seconds=180):
    deadline = time.monotonic() + seconds
    while not check():
        assert time.monotonic() < deadline, f"There is still no {what}."
        time.sleep(0.5)


def prepare_network(node):
    for command in (
        f"ip address add {NODE}/32 dev lo",
        "sysctl net.ipv4.ip_forward=1 net.ipv4.conf.all.route_localnet=1",
        f"iptables -t nat -A PREROUTING -d {LOOPBACK} -j DNAT --to-destination 127.0.0.1",
        f"iptables -t nat -A INPUT -m conntrack --ctorigdst {LOOPBACK} -j SNAT --to-source 127.0.0.1",
    ):
        node.run(*command.split())
    Path("/run/cni-settings").mkdir()
    Path("/run/cni-settings/pods.conflist").write_text(json.dumps(NETWORK))


def write_settings(node):
    token = secrets.token_hex(16)
    files = {"containerd.toml": CONTAINERD, "kubelet.json": json.dumps(KUBELET), "Corefile": COREDNS}
    for name, text in (files | {"tokens.csv": f"{token},admin,1,system:masters\n"}).items():
        (node.folder / name).write_text(text)
    node.run("openssl", "genrsa", "-out", "accounts.key", "2048")
    server = ["--server=https://127.0.0.1:6443", "--certificate-authority=certs/apiserver.crt"]
    node.kubectl("config", "set-cluster", "test", *server, "--tls-server-name=kubernetes")
    node.kubectl("config", "set-credentials", "admin", f"--token={token}")
    node.kubectl("config", "set-context", "test", "--cluster=test", "--user=admin")
    node.kubectl("config", "use-context", "test")


@contextlib.contextmanager
def running_node(folder):
    """The Pods outlive this. They end with the process namespace."""
    assert os.environ.get("TOOLWAY_CONFINED"), "run make test-cluster"
    node, kubectl = Node(folder), find_program("kubectl", "kubernetes")
    prepare_network(node)
    write_settings(node)
    with contextlib.ExitStack() as stack:

        def start(name, arguments, package="kubernetes"):
            log = stack.enter_context((LOGS / f"{name}.log").open("wb"))
            command = [find_program(name, package), *arguments.split()]
            process = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder, env=node.env)
            stack.callback(process.wait)
            stack.callback(process.kill)

        def succeeds(*command):
            return lambda: node.attempt(*command).returncode == 0

        start("containerd", "--config containerd.toml", "containers")
        start("etcd", "--data-dir etcd")
        start(
            "kube-apiserver",
            f"--etcd-servers http://127.0.0.1:2379 --advertise-address {NODE} --cert-dir certs"
            f" --service-cluster-ip-range {SERVICES} --token-auth-file tokens.csv --authorization-mode RBAC"
            " --service-account-key-file accounts.key --service-account-signing-key-file accounts.key"
            " --service-account-issuer https://kubernetes.default.svc --kubelet-preferred-address-types Hostname",
        )
        until(succeeds("ctr", "version"), "containerd")
        for archive in ARCHIVES.iterdir():
            node.run("ctr", "--namespace", "k8s.io", "images", "import", archive)
        until(succeeds(kubectl, "get", "--raw", "/readyz"), "API server")
        controller = "--kubeconfig kubeconfig --leader-elect=false --secure-port 0"
        start(
            "kube-controller-manager", f"{controller} --root-ca-file certs/apiserver.crt --flex-volume-plugin-dir flex"
        )
        start("kube-scheduler", controller)
        start(
            "kubelet", f"--kubeconfig kubeconfig --config kubelet.json --node-ip {NODE} --hostname-override localhost"
        )
        # With no limit of its own, kube-proxy leaves the size of the machine's connection table alone.
        start("kube-proxy", "--kubeconfig kubeconfig --hostname-override localhost --conntrack-max-per-core 0")
        start("coredns", "-conf Corefile", "coredns")
        shutil.copytree(CHECKOUT / "helm", folder / "charts", ignore=shutil.ignore_patterns("charts", "Chart.lock"))
        node.run(find_program("helm"), "dependency", "update", "--skip-refresh", "charts/shop")
        until(succeeds(kubectl, "wait", "node/localhost", "--for=condition=Ready", "--timeout=0"), "ready node")
        try:
            yield node
        finally:
            (LOGS / "events.log").write_text(node.kubectl("get", "events,pods", "--all-namespaces"))
