"""Runs the real Helm on the chart in config/."""

import subprocess
from pathlib import Path

import yaml

from tests.support.kubernetes_programs import find

CHART = Path(__file__).parents[2] / "config/kubernetes/chart"


def helm(*arguments, values=None):
    argv = [find("helm", "helm"), *arguments, "--namespace", "nodemanager", "--values", "-"]
    # An empty kubeconfig keeps Helm from any cluster but one that the arguments name.
    env = {"KUBECONFIG": "/dev/null", "HOME": "/nonexistent"}
    return subprocess.run(argv, input=yaml.safe_dump(values or {}), env=env, capture_output=True, text=True)


def rendered(*options, **values):
    """Return the objects of the release `nodemanager`."""
    done = helm("template", "nodemanager", CHART, *options, values=values)
    assert done.returncode == 0, done.stderr
    return list(filter(None, yaml.safe_load_all(done.stdout)))


def rendered_role(cluster):
    """Return the service account and its roles, after the namespace that they need."""
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "nodemanager"}}
    return [namespace, *rendered("--show-only", "templates/rbac.yaml", config={"cluster": cluster})]
