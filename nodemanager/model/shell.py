"""Shell code with which a boot script leaves programs and services on its VM."""

ROOT_VARIABLE = "NODEMANAGER_ROOT"
"""A folder that stands for `/` in the paths that a boot script reads and writes, so that it can be tested."""

INSTALLING = r"""
set -e
export NODEMANAGER_NODE NODEMANAGER_ROOT="${NODEMANAGER_ROOT:-}"
export NODEMANAGER_DIR="$NODEMANAGER_ROOT/var/lib/nodemanager-node/$NODEMANAGER_NODE"
(umask 077; mkdir -p "$NODEMANAGER_DIR") 2>/dev/null || NODEMANAGER_DIR=$(mktemp -d)
units=$NODEMANAGER_ROOT/etc/systemd/system
has_systemd() { [ -d "$NODEMANAGER_ROOT/run/systemd/system" ] && [ -w "$units" ]; }
add_program() {
    # An image that is saved from this VM must not act under this node's name.
    uuid="cat $NODEMANAGER_ROOT/sys/class/dmi/id/product_uuid"
    {
        echo '#!/bin/bash'
        echo "[ \"\$($uuid 2>/dev/null)\" = '$($uuid 2>/dev/null)' ] || exit 1"
        export -p | grep -E '^(declare -x|export) (NODEMANAGER_[A-Z_]+|PATH)='
        cat
    } >"$NODEMANAGER_DIR/new"
    mv "$NODEMANAGER_DIR/new" "$NODEMANAGER_DIR/$1"
}
add_service() { # name, program with arguments, description, lines of [Service], lines of [Unit]
    printf '%s\n' '[Unit]' "Description=$3" StartLimitIntervalSec=0 Wants=network-online.target \
        After=network-online.target "${5:-}" '[Service]' "ExecStart=/bin/bash $NODEMANAGER_DIR/$2" \
        RestartSec=5 "$4" '[Install]' WantedBy=multi-user.target >"$units/nodemanager-$1.service"
    systemctl enable --quiet "nodemanager-$1.service"
    systemctl restart "nodemanager-$1.service"
}
add_watcher() { # name, program with arguments, description
    if has_systemd; then
        add_service "$@" Restart=on-failure
    else
        (trap '' HUP; exec bash "$NODEMANAGER_DIR"/$2) </dev/null >/dev/null 2>&1 &
    fi
}
""".lstrip()
"""POSIX shell that defines `has_systemd`, `add_program`, `add_service` and `add_watcher`."""


def program(name: str, text: str) -> str:
    """Return shell code that saves a bash program on the VM. It needs INSTALLING."""
    end = "END"
    while end in text.split("\n"):
        end += "_"
    return f"add_program {name} <<'{end}'\n{text.strip()}\n{end}"
