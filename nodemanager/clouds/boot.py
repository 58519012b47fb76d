"""Builds the boot script, in which a VM finds its name, watches for a spot notice and joins the cluster."""

import gzip
import shlex

from nodemanager.model import shell
from nodemanager.model.console import FAILURE
from nodemanager.model.errors import Denied
from nodemanager.model.vms import NAME_VARIABLE, ZONE_VARIABLE, LaunchRequest

METADATA_VARIABLE = "NODEMANAGER_METADATA_URL"
METADATA_ADDRESS = "http://169.254.169.254"
CURL = "curl --silent --fail --noproxy '*' --max-time 5"
METADATA = f'"${{{METADATA_VARIABLE}:-{METADATA_ADDRESS}}}"'

_HEADER = "#!/bin/bash\n# Written by nodemanager. Any job on this VM can read it.\nset -e"
_NAME_ATTEMPTS = 60


def compose(
    request: LaunchRequest, naming: str, *, helpers: str = "", notice: str = "", console_wait_s: int = 5
) -> str:
    """Return the whole boot script.

    `naming` is shell code that sets the node's name. `notice` is a command that succeeds once the cloud has
    announced that it will reclaim a spot VM. `console_wait_s` is how long a VM whose boot has failed stays
    on, so that its console can catch up.
    """
    parts, joining = [helpers, f"{naming}\nexport {NAME_VARIABLE}"], request.joining.script
    if request.zone:
        parts.append(f"export {ZONE_VARIABLE}={shlex.quote(request.zone)}")
    if notice and request.offer.spot:
        parts += [shell.INSTALLING, _watcher(helpers, notice, request.joining.on_notice)]
        joining = joining.removeprefix(shell.INSTALLING)
    # The subshell keeps a trap that the operator's commands set from replacing ours.
    parts = [_HEADER, _on_failure(console_wait_s), "(", *parts, joining, ")"]
    return "\n\n".join(part.strip("\n") for part in parts if part) + "\n"


def known_name(name: str) -> str:
    """Return shell code that sets the node's name to this one."""
    return f"{NAME_VARIABLE}={shlex.quote(name)}"


def name_in_batch(request: LaunchRequest, print_index: str) -> str:
    """Return shell code that sets the node's name from its index, which `print_index` prints.

    The VMs of a batch share one script, so each must ask the metadata service which of them it is.
    """
    if request.count == 1:
        return known_name(request.names[0])
    prefix = shlex.quote(request.names[0].removesuffix("0"))
    return f"""
attempts=0
until index=$({print_index}) && [ "$index" -ge 0 ] 2>/dev/null; do
    attempts=$((attempts + 1))
    if [ "$attempts" -ge {_NAME_ATTEMPTS} ]; then
        echo "nodemanager: the metadata service does not say which VM this is" >&2
        exit 1
    fi
    sleep 1
done
{NAME_VARIABLE}={prefix}"$index"
""".strip()


def _on_failure(wait_s: int) -> str:
    # The daemon terminates a stopped VM at once. A VM stays on if its agent runs, since it may have jobs, and
    # if `before_join` has asked for a reboot.
    return f"""
end_failed_boot() {{
    echo "{FAILURE} with status $1"
    sleep {wait_s}
    ! grep -qsxE 'slurmd|kubelet' "${{{shell.ROOT_VARIABLE}:-}}"/proc/[0-9]*/comm || return 0
    [ "$(systemctl is-system-running 2>/dev/null)" = stopping ] || poweroff || true
}}
trap 'status=$?; [ "$status" = 0 ] || end_failed_boot "$status"' EXIT
"""


def _watcher(helpers: str, notice: str, on_notice: str) -> str:
    # The notice can come before the node has joined, so the drain is repeated until it works.
    text = f"""{helpers}
drain_node() (
{on_notice.strip() or ":"}
)
until {notice}; do sleep 2; done >/dev/null
until drain_node; do sleep 2; done
"""
    return f"{shell.program('spot', text)}\nadd_watcher spot spot 'Drain the node on a spot notice'"


def within(limit: int, script: str, *, may_compress: bool = False) -> bytes:
    """Return the script as bytes. Raises Denied if there are more than the cloud's `limit`.

    cloud-init unpacks gzip, so a driver whose VMs have it `may_compress` a script that would not fit.
    """
    data = script.encode()
    if may_compress and len(data) > limit:
        data = gzip.compress(data, mtime=0)  # A repeated launch must send the same bytes.
    if len(data) > limit:
        raise Denied(
            f"the boot script has {len(data)} bytes and the cloud takes {limit}: "
            "move most of `before_join` into the image"
        )
    return data
