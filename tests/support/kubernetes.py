"""A real Kubernetes API server and its etcd on free loopback ports, with RBAC and a private CA.

No controller and no kubelet runs: Pods never start, a deleted namespace stays, a namespace gets no default
service account, and the aggregated roles (view, edit, admin) are empty. Cluster IPs are only records.
"""

import contextlib
import json
import secrets
import ssl
import subprocess
import time
from pathlib import Path

import httpx

from tests.support.programs import find_program, running
from tests.support.sockets import free_port

CA = ("basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign")
SERVER = ("basicConstraints=critical,CA:FALSE", "extendedKeyUsage=serverAuth", "subjectAltName=IP:127.0.0.1")
CLIENT = ("basicConstraints=critical,CA:FALSE", "extendedKeyUsage=clientAuth")


class Kubernetes:
    """`url`, the `ca` file, and an administrator's `token` and `kubeconfig` file. All outlast a restart."""

    def __init__(self, folder, etcd_url):
        self._folder, self._etcd_url, self._port, self._process = folder, etcd_url, free_port(), None
        self.url = f"https://127.0.0.1:{self._port}"
        self.token = secrets.token_hex(16)
        self.ca, _ = self._certificate("ca", "/CN=sample-ca", CA)
        self._certificate("server", "/CN=kube-apiserver", SERVER)
        self._run("openssl", "genrsa", "-out", "accounts.key", "2048")
        (folder / "tokens.csv").write_text(f"{self.token},admin,1,system:masters\n")
        self.kubeconfig = folder / "kubeconfig"
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(json.dumps(self._admin_config()))

    def kubectl(self, *arguments, input=None):
        """What kubectl prints, run as the administrator."""
        program = find_program("kubectl", "kubernetes")
        return self._run(program, "--kubeconfig", self.kubeconfig, "--cache-dir", "cache", *arguments, input=input)

    def client(self):
        """An HTTP client of the administrator's."""
        return httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {self.token}"},
            verify=ssl.create_default_context(cafile=self.ca),
            trust_env=False,
        )

    def service_account_token(self, namespace, name):
        """A token, good for an hour, of a service account that exists."""
        return self.kubectl("create", "token", name, "--namespace", namespace).strip()

    def client_certificate(self, user):
        """The certificate and key files of `user`, who has no rights until a role is bound."""
        return self._certificate(f"user-{user}", f"/CN={user}", CLIENT)

    def start(self, seconds=60):
        """Start the API server, and wait until it is ready."""
        assert self._process is None, "the API server is already running"
        arguments = (
            f"--etcd-servers {self._etcd_url} --bind-address 127.0.0.1 --advertise-address 127.0.0.1"
            f" --secure-port {self._port} --endpoint-reconciler-type none --service-cluster-ip-range 10.96.0.0/24"
            " --tls-cert-file server.crt --tls-private-key-file server.key --client-ca-file ca.crt"
            f" --token-auth-file tokens.csv --authorization-mode RBAC --service-account-issuer {self.url}"
            " --service-account-key-file accounts.key --service-account-signing-key-file accounts.key"
        )
        command = [find_program("kube-apiserver", "kubernetes"), *arguments.split()]
        log = self._folder / "apiserver.log"
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=self._folder, env={}
            )
        deadline = time.monotonic() + seconds
        with self.client() as client:
            while self._process.poll() is None and time.monotonic() < deadline:
                with contextlib.suppress(httpx.TransportError):
                    if client.get("/readyz").is_success and client.get("/api/v1/namespaces/default").is_success:
                        return
                time.sleep(0.1)
        raise RuntimeError(f"kube-apiserver did not start:\n{log.read_text(errors='replace')[-3000:]}")

    def stop(self):
        """Kill the API server, since a graceful stop waits for open watches. etcd keeps the objects."""
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    def restart(self):
        self.stop()
        self.start()

    def _admin_config(self):
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": {"server": self.url, "certificate-authority": str(self.ca)}}],
            "users": [{"name": "admin", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        }

    def _certificate(self, name, subject, extensions):
        certificate, key = self._folder / f"{name}.crt", self._folder / f"{name}.key"
        # An empty configuration keeps the system's default extensions out.
        request = "req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2"
        signer = [] if extensions is CA else ["-CA", "ca.crt", "-CAkey", "ca.key"]
        extensions = [*extensions, "subjectKeyIdentifier=hash", "authorityKeyIdentifier=keyid"]
        added = [word for extension in extensions for word in ("-addext", extension)]
        self._run("openssl", *request.split(), "-subj", subject, "-out", certificate, "-keyout", key, *signer, *added)
        return certificate, key

    def _run(self, *command, input=None):
        done = subprocess.run(command, input=input, capture_output=True, encoding="utf-8", timeout=60, cwd=self._folder)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@contextlib.contextmanager
def running_kubernetes(folder):
    """Yield a new API server, with documents at `/openapi/v2` and below `/openapi/v3`. Its files go into `folder`."""
    etcd = find_program("etcd", "kubernetes")
    folder = Path(folder).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    arguments = (
        f"--data-dir etcd --listen-client-urls {clients} --advertise-client-urls {clients}"
        f" --listen-peer-urls {peers} --initial-advertise-peer-urls {peers} --initial-cluster default={peers}"
    )
    with running(
        [etcd, *arguments.split()], ready_url=f"{clients}/health", log=folder / "etcd.log", cwd=folder, env={}
    ):
        cluster = Kubernetes(folder, clients)
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.stop()
