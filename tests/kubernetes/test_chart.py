"""The Helm chart and the image recipe. No container runs here, so the daemon is started as its pod would."""

import re
import socket

import pytest
import requests
import yaml

from nodemanager import __version__
from tests.kubernetes.objects import file_for
from tests.kubernetes.site import Daemon
from tests.support.chart import CHART, helm, rendered, rendered_role
from tests.support.control_plane import ROOT
from tests.support.slurm_lab import wait_for

pytestmark = pytest.mark.kubernetes

EXAMPLE = ("--set-file", f"config={ROOT}/config/kubernetes.yaml")
EVERY_VALUE = {
    "replicas": 2,
    "image": {"repository": "ops/nodemanager", "tag": "7"},
    "imagePullSecrets": [{"name": "pull"}],
    "journal": {"storageClass": "fast"},
    "serviceAccount": {"annotations": {"example.com/role": "scaler"}},
    "envSecret": "cloud",
    "filesSecret": "cloud-files",
    "env": [{"name": "OS_CLIENT_CONFIG_FILE", "value": "/etc/nodemanager-secrets/clouds.yaml"}],
    "http": {"host": "[::]", "port": 9000},
    "priorityClassName": "",
    "podLabels": {"team": "ops"},
    "podAnnotations": {"example.com/scrape": "true"},
    "nodeSelector": {"pool": "system"},
}


def only(kind, objects):
    [found] = (each for each in objects if each["kind"] == kind)
    return found


@pytest.mark.parametrize(("release", "values"), [("plain", {}), ("full", EVERY_VALUE)])
def test_the_chart_is_linted_and_installed_and_its_pod_is_admitted(plane, tmp_path, cli, release, values):
    linted = helm("lint", "--strict", CHART, *EXAMPLE, values=values)
    assert linted.returncode == 0, linted.stdout
    installed = helm("install", release, CHART, *EXAMPLE, "--kubeconfig", plane.admin, values=values)
    assert (installed.returncode, installed.stderr) == (0, "")

    spec = plane.get(f"/apis/apps/v1/namespaces/nodemanager/statefulsets/{release}")["spec"]
    pod = {"apiVersion": "v1", "kind": "Pod", "spec": spec["template"]["spec"]}
    pod["metadata"] = {"name": release, "namespace": "nodemanager"}
    [claim] = spec["volumeClaimTemplates"]
    pod["spec"]["volumes"] += [
        {"name": claim["metadata"]["name"], "persistentVolumeClaim": {"claimName": "c"}}
    ]
    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    plane.call("PATCH", "/api/v1/namespaces/nodemanager", {"metadata": {"labels": restricted}})
    plane.create(pod, dryRun="All")

    text = plane.get(f"/api/v1/namespaces/nodemanager/configmaps/{release}")["data"]["config.yaml"]
    (tmp_path / "config.yaml").write_text(text)
    outcome = cli("check", "--config", tmp_path / "config.yaml")
    assert outcome.status == 0, outcome
    mounts = {each["name"]: each["mountPath"] for each in pod["spec"]["containers"][0]["volumeMounts"]}
    assert yaml.safe_load(text)["state_dir"] == mounts[claim["metadata"]["name"]]
    assert yaml.safe_load(text)["scheduler"] == {"type": "kubernetes"}


@pytest.mark.parametrize(("config", "complaint"), [(None, "--set-file config="), ("a: [", "not valid YAML")])
def test_a_missing_or_broken_configuration_is_one_error(config, complaint):
    done = helm("template", "nodemanager", CHART, values={"config": config})
    assert (done.returncode, complaint in done.stderr) == (1, True), done.stderr


def test_the_plain_role_is_what_the_chart_renders():
    """If this fails, run bin/render-role."""
    cluster = yaml.safe_load((ROOT / "config/kubernetes.yaml").read_text())["cluster"]
    plain = yaml.safe_load_all((ROOT / "config/kubernetes/rbac.yaml").read_text())
    assert list(plain) == rendered_role(cluster)


def test_the_recipe_agrees_with_the_chart_and_the_checkout():
    recipe = (ROOT / "config/kubernetes/Containerfile").read_text()
    spec = only("StatefulSet", rendered(*EXAMPLE))["spec"]["template"]["spec"]
    assert "\nUSER {runAsUser}:{runAsGroup}\n".format(**spec["securityContext"]) in recipe
    assert spec["containers"][0]["image"] == f"nodemanager:{__version__}"
    copied = {name for names in re.findall(r"^COPY (?!--)(.*) \S+$", recipe, re.M) for name in names.split()}
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M))
    assert all((ROOT / name).exists() for name in copied)


def test_the_probes_pass_on_the_holder_and_a_standby_and_readiness_fails_without_the_lease(plane, tmp_path):
    """The cloud never answers here, and that must restart nobody."""
    daemons, session = [], requests.Session()
    session.trust_env = False

    def start(name, kubeconfig):
        """Return a function that gives the status of each probe."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            http = {"host": "127.0.0.1", "port": free.getsockname()[1]}
        objects = rendered(config=file_for("unused"), http=http)
        file = yaml.safe_load(only("ConfigMap", objects)["data"]["config.yaml"])
        file["scheduler"]["kubeconfig"] = str(kubeconfig)
        daemons.append(daemon := Daemon(tmp_path / name, file).start())
        wait_for(lambda: daemon.lines("serves cluster"), "the start")
        [container] = only("StatefulSet", objects)["spec"]["template"]["spec"]["containers"]
        ports = {each["name"]: each["containerPort"] for each in container["ports"]}
        probes = [container[f"{kind}Probe"]["httpGet"] for kind in ("startup", "liveness", "readiness")]
        urls = [f"http://127.0.0.1:{ports[probe['port']]}{probe['path']}" for probe in probes]
        return lambda: [session.get(url, timeout=60).status_code for url in urls]

    try:
        holder = start("holder", plane.least)
        wait_for(lambda: holder() == [200, 200, 200], "the holder's probes")
        standby = start("standby", plane.least)
        wait_for(lambda: daemons[1].lines("stands by for") and standby() == [200, 200, 200], "the standby's")
        refused = start("refused", plane.kubeconfig("user", {"token": "revoked"}))
        assert refused() == [200, 200, 503]
    finally:
        for daemon in daemons:
            daemon.kill()
