"""Builds the script with which a VM joins the cluster under its name, labels and taints."""

import json
import re
import shlex
from collections.abc import Mapping
from typing import Any

from nodemanager.model.shell import ROOT_VARIABLE
from nodemanager.model.snapshot import DrainState
from nodemanager.model.vms import NAME_VARIABLE, ZONE_VARIABLE, Joining
from nodemanager.schedulers.boot_steps import operator_step, preparations, say
from nodemanager.schedulers.kubernetes.expected_nodes import SET_BY_KUBELET, ExpectedNode
from nodemanager.schedulers.kubernetes.nodes import CORDON, STARTUP_TAINT, VM_LABEL
from nodemanager.schedulers.kubernetes.placement import HOSTNAME, ZONE

_NAME = f"${NAME_VARIABLE}"
_RESERVED = re.compile(r"(.*\.)?(kubernetes|k8s)\.io/")
_ALLOWED_FOR_KUBELETS = re.compile(
    r"(.*\.)?(node|kubelet)\.kubernetes\.io/|kubernetes\.io/(os|arch)$|topology\.kubernetes\.io/(zone|region)$"
)
# A kubelet's credentials may cordon and annotate its own node, but not taint it.
_NOTICE = {
    "metadata": {"annotations": {CORDON: DrainState.INTERRUPTED.value}},
    "spec": {"unschedulable": True},
}
_KUBECONFIGS = (
    "/etc/kubernetes/kubelet.conf",
    "/var/lib/kubelet/kubeconfig",
    "/var/lib/rancher/k3s/agent/kubelet.kubeconfig",
    "/var/lib/rancher/rke2/agent/kubelet.kubeconfig",
)
"""Where kubeadm, EKS, k3s and RKE2 keep the kubelet's credentials."""
# A kubelet's user name holds its Node's name, which need not be the VM's.
_ON_NOTICE = f"""\
PATH=$PATH:/var/lib/rancher/rke2/bin
for kubeconfig in {" ".join(_KUBECONFIGS)}; do
    kubeconfig=${{{ROOT_VARIABLE}:-}}$kubeconfig
    [ ! -e "$kubeconfig" ] || break
done
kubeconfig=${{NODEMANAGER_KUBECONFIG:-$kubeconfig}}
user=$(kubectl --kubeconfig "$kubeconfig" auth whoami --output 'jsonpath={{.status.userInfo.username}}') || :
case "$user" in system:node:*) node=${{user#system:node:}} ;; *) node={_NAME} ;; esac
kubectl --kubeconfig "$kubeconfig" patch node "$node" --type merge --patch {shlex.quote(json.dumps(_NOTICE))}
"""


def joining(expected: ExpectedNode, boot: Mapping[str, Any]) -> Joining:
    taints = [STARTUP_TAINT, *expected.taints]
    # A kubelet refuses to start with any other label. The daemon adds those while the node starts up.
    own = {
        k: v for k, v in expected.labels.items() if not _RESERVED.match(k) or _ALLOWED_FOR_KUBELETS.match(k)
    }
    lines = [
        f"export NODEMANAGER_LABELS={shlex.quote(','.join(map('='.join, own.items())))},{VM_LABEL}={_NAME}",
        *_zone_label(expected.zones),
        f"export NODEMANAGER_TAINTS={shlex.quote(','.join(map(str, taints)))}",
        f'export NODEMANAGER_KUBELET_ARGS="--hostname-override={_NAME} --node-labels=$NODEMANAGER_LABELS'
        ' --register-with-taints=$NODEMANAGER_TAINTS"',
        *preparations(boot),
        *(operator_step("join", boot) or [say("the pool has no boot.join, so no kubelet is started")]),
    ]
    node = {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": _NAME,
            "labels": {**SET_BY_KUBELET, **expected.labels, HOSTNAME: _NAME, VM_LABEL: _NAME},
        },
        "spec": {"taints": [{key: text for key, text in each._asdict().items() if text} for each in taints]},
    }
    return Joining("\n".join(lines) + "\n", _ON_NOTICE, {"node": node})


def _zone_label(zones: Mapping[str, str]) -> list[str]:
    """Return the shell lines that add the zone's label, according to the zone that the VM is in."""
    cases = [
        f'{shlex.quote(zone)}) NODEMANAGER_LABELS="$NODEMANAGER_LABELS",{shlex.quote(f"{ZONE}={label}")} ;;'
        for zone, label in zones.items()
    ]
    return [f'case "${{{ZONE_VARIABLE}:-}}" in', *cases, "esac"] if cases else []
