"""A real Kubernetes control plane on loopback, with no kubelet and no need of root."""

import base64
import contextlib
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import requests
import yaml

from tests.support.chart import rendered_role
from tests.support.kubernetes_programs import find
from tests.support.slurm_lab import wait_for

ROOT = Path(__file__).parents[2]
_CONTROLLERS = (
    "nodelifecycle,daemonset,disruption,replicaset,deployment,serviceaccount,persistentvolume-binder"
)
_CLUSTER_WIDE = {"Namespace", "Node", "PersistentVolume", "StorageClass", "PriorityClass", "RuntimeClass"}
_CLUSTER_WIDE |= {"ClusterRole", "ClusterRoleBinding"}
_MADE_BY_TESTS = (
    "/apis/apps/v1/namespaces/default/deployments",
    "/apis/apps/v1/namespaces/default/replicasets",
    "/apis/apps/v1/namespaces/default/daemonsets",
    "/apis/policy/v1/namespaces/default/poddisruptionbudgets",
    "/api/v1/nodes",
    "/api/v1/namespaces/default/pods",
    "/api/v1/namespaces/default/events",
)


class ControlPlane:
    """`admin` and `least` are kubeconfigs. The second has only the role that the chart renders."""

    def __init__(self, node_grace=3600, bindings_per_second=50):
        """Many tests' nodes have no kubelet, and must not become unreachable while a slow test runs."""
        self._node_grace, self._rate = node_grace, bindings_per_second
        self._processes = {}
        self._token = secrets.token_hex(16)

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.dir = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="control-plane-")))
            stack.callback(lambda: [self.stop(name) for name in list(self._processes)])
            self._up()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def _up(self):
        with contextlib.ExitStack() as stack:
            held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
            client, peer, self._port = (each.getsockname()[1] for each in held)
        self.etcd, peers = f"http://127.0.0.1:{client}", f"http://127.0.0.1:{peer}"
        self.server = f"https://127.0.0.1:{self._port}"
        self.certificate = self.make_certificate("tls", "/CN=lab", "-addext", "subjectAltName=IP:127.0.0.1")
        self.make_certificate("client", "/CN=holder/O=system:masters")
        (self.dir / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        self.admin = self.kubeconfig("admin", {"token": self._token})
        self._session = self.session()
        self._start(
            "etcd",
            "--data-dir=etcd --unsafe-no-fsync",
            f"--listen-client-urls={self.etcd} --advertise-client-urls={self.etcd}",
            f"--listen-peer-urls={peers} --initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
        )
        self.start_api_server()
        self.start_scheduler("default-scheduler", self._rate)
        self._start(
            "kube-controller-manager",
            f"--kubeconfig={self.admin.name} --secure-port=0 --leader-elect=false --kube-api-qps=200",
            f"--controllers={_CONTROLLERS}",
            f"--node-monitor-period=1s --node-monitor-grace-period={self._node_grace}s",
        )
        self.create(*rendered_role("lab"))
        account = "/api/v1/namespaces/nodemanager/serviceaccounts/nodemanager"
        self.least_token = self.call("POST", f"{account}/token", {"spec": {"expirationSeconds": 7200}})
        self.least_token = self.least_token["status"]["token"]
        self.least = self.kubeconfig("least", {"token": self.least_token})
        wait_for(lambda: self.get("/api/v1/namespaces/default/serviceaccounts/default"), "the controllers")

    def account_with(self, name, rules):
        """Return the kubeconfig of a new service account that has these rules in the whole cluster."""
        head = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": name}}
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name}
        subjects = [{"kind": "ServiceAccount", "name": name, "namespace": "default"}]
        self.create(
            {**head, "apiVersion": "v1", "kind": "ServiceAccount"},
            {**head, "kind": "ClusterRole", "rules": rules},
            {**head, "kind": "ClusterRoleBinding", "roleRef": role, "subjects": subjects},
        )
        asked = {"group": rules[0]["apiGroups"][0], "resource": rules[0]["resources"][0]}
        review = {"user": f"system:serviceaccount:default:{name}"}
        review["resourceAttributes"] = {**asked, "verb": rules[0]["verbs"][0]}
        reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        wait_for(lambda: self.call("POST", reviews, {"spec": review})["status"]["allowed"], "the role")
        token = self.call("POST", f"/api/v1/namespaces/default/serviceaccounts/{name}/token", {})
        return self.kubeconfig(name, {"token": token["status"]["token"]})

    def node_user(self, name):
        """Return a kubeconfig's user with the rights of this Node's kubelet."""
        signer = ["-CA", "client.crt", "-CAkey", "client.key"]
        certificate = self.make_certificate("node", f"/O=system:nodes/CN=system:node:{name}", *signer)
        files = {"client-certificate-data": certificate, "client-key-data": certificate.with_suffix(".key")}
        return {key: base64.b64encode(path.read_bytes()).decode() for key, path in files.items()}

    def make_certificate(self, name, subject, *options):
        """By default each signs itself. The server's also signs tokens, and it trusts `client`."""
        key = [
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:prime256v1",
            "-nodes",
            "-keyout",
            f"{name}.key",
        ]
        command = ["openssl", "req", "-x509", *key, "-subj", subject, *options, "-out", f"{name}.crt"]
        subprocess.run(command, cwd=self.dir, check=True, capture_output=True)
        return self.dir / f"{name}.crt"

    def kubeconfig(self, name, user, **cluster):
        cluster = {"server": self.server, "certificate-authority": "tls.crt", **cluster}
        file = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": {key: text for key, text in cluster.items() if text}}],
            "users": [{"name": "user", "user": user}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "user"}}],
        }
        (path := self.dir / f"{name}.kubeconfig").write_text(yaml.safe_dump(file))
        return path

    def _start(self, name, *flags, program=None):
        dies_with_us = ["setpriv", "--pdeathsig", "KILL"] if shutil.which("setpriv") else []
        argv = [*dies_with_us, find("control-plane", program or name), *" ".join(flags).split()]
        with (self.dir / f"{name}.log").open("a") as log:
            self._processes[name] = subprocess.Popen(argv, cwd=self.dir, stdout=log, stderr=log)

    def pid(self, name):
        return self._processes[name].pid

    def signal(self, name, number):
        self._processes[name].send_signal(number)

    def stop(self, name):
        process = self._processes.pop(name)
        process.kill()
        process.wait()

    def start_api_server(self):
        self._start(
            "kube-apiserver",
            f"--etcd-servers={self.etcd} --bind-address=127.0.0.1 --secure-port={self._port}",
            "--advertise-address=127.0.0.1 --endpoint-reconciler-type=none --authorization-mode=Node,RBAC",
            "--tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=tokens.csv",
            f"--client-ca-file=client.crt --service-account-issuer={self.server}",
            "--service-account-key-file=tls.crt --service-account-signing-key-file=tls.key",
            "--disable-admission-plugins=StorageObjectInUseProtection",
            "--enable-admission-plugins=NodeRestriction",
        )

        def ready():
            assert self._processes["kube-apiserver"].poll() is None, (
                self.dir / "kube-apiserver.log"
            ).read_text()
            with contextlib.suppress(requests.RequestException):
                return self._session.get(f"{self.server}/readyz", timeout=5).ok

        wait_for(ready, "the API server", timeout=180, interval=0.25)

    def start_scheduler(self, name, calls_per_second):
        """Return its process."""
        pace = {"qps": calls_per_second, "burst": calls_per_second}
        scheduling = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "leaderElection": {"leaderElect": False},
            "clientConnection": {"kubeconfig": str(self.admin), **pace},
            "profiles": [{"schedulerName": name}],
        }
        (self.dir / f"{name}.yaml").write_text(yaml.safe_dump(scheduling))
        self._start(name, f"--config={name}.yaml --secure-port=0", program="kube-scheduler")
        return self._processes[name]

    def session(self):
        session = requests.Session()
        session.trust_env, session.verify = False, str(self.certificate)
        session.headers["Authorization"] = f"Bearer {self._token}"
        return session

    def call(self, method, path, body=None, session=None, **query):
        """As the administrator. None if there is no such thing."""
        headers = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        response = (session or self._session).request(
            method, self.server + path, json=body, params=query, headers=headers, timeout=60
        )
        if response.status_code == 404 and method != "POST":
            return None
        if not response.ok:
            raise requests.HTTPError(f"{method} {path}: {response.text}")
        return response.json()

    def get(self, path, **query):
        return self.call("GET", path, **query)

    def create(self, *objects, **query):
        for each in objects:
            self.call("POST", _collection(each), each, **query)

    def pods(self, **query):
        return _by_name(self.get("/api/v1/namespaces/default/pods", **query))

    def nodes(self):
        return _by_name(self.get("/api/v1/nodes"))

    def placements(self):
        return {name: pod["spec"].get("nodeName") for name, pod in self.pods().items()}

    def delete_pods(self, *names):
        for name in names:
            self.call("DELETE", f"/api/v1/namespaces/default/pods/{name}", gracePeriodSeconds=0)

    def events(self, pod):
        events = self.get("/api/v1/namespaces/default/events", fieldSelector=f"involvedObject.name={pod}")
        return [
            each["message"] for each in events["items"] if each["source"].get("component") == "nodemanager"
        ]

    def clear(self):
        def is_clear():
            for path in _MADE_BY_TESTS:
                self.call("DELETE", path, gracePeriodSeconds=0, propagationPolicy="Background")
            return not self.pods()

        wait_for(is_clear, "an empty cluster")
        for name in ("nodemanager", "nodemanager-lab"):
            self.call("DELETE", f"/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/{name}")


def _by_name(listing):
    return {item["metadata"]["name"]: item for item in listing["items"]}


def _collection(thing):
    kind, version = thing["kind"], thing["apiVersion"]
    scope = "" if kind in _CLUSTER_WIDE else f"/namespaces/{thing['metadata'].get('namespace', 'default')}"
    plural = kind.lower() + ("es" if kind.endswith("s") else "s")
    return f"/{'api' if version == 'v1' else 'apis'}/{version}{scope}/{plural}"
