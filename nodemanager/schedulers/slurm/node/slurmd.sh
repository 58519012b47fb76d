# Describes the node and runs slurmd. join_script.py puts these files together, less their comments.

# Where the size states no sockets, Slurm gets the real ones: it refuses a GPU that is tied to part of one.
use_real_sockets() {
    local cpus=("$NODEMANAGER_ROOT"/sys/devices/system/cpu/cpu[0-9]*/topology/physical_package_id) sockets
    sockets=$(sort -u "${cpus[@]}" 2>/dev/null | wc -l)
    if ((${#cpus[@]} == $1 && sockets > 1 && $2 % sockets == 0)); then
        local real="SocketsPerBoard=$sockets CoresPerSocket=$(($2 / sockets))"
        NODEMANAGER_CONF=${NODEMANAGER_CONF/SocketsPerBoard=1 CoresPerSocket=$2/$real}
    fi
}

# slurmd and the watchers get what before_join exported, but not what systemd told this process's own unit.
save_environment() (
    unset INVOCATION_ID JOURNAL_STREAM NOTIFY_SOCKET SYSTEMD_EXEC_PID
    umask 077
    export -p >"$NODEMANAGER_DIR/environment.new"
    mv "$NODEMANAGER_DIR/environment"{.new,}
)

run_slurmd() {
    [ -z "$NODEMANAGER_CONF_SERVER" ] || set -- "$@" --conf-server "$NODEMANAGER_CONF_SERVER"
    [ ! -x "$NODEMANAGER_DIR/slurmstepd" ] || set -- "$@" -d "$NODEMANAGER_DIR/slurmstepd"
    exec slurmd -Z -N "$NODEMANAGER_NODE" --conf "$NODEMANAGER_CONF" "$@"
}

# With cgroup v2, one `slurmstepd infinity` holds Slurm's scope open. It belongs to no job.
has_steps() {
    local comm
    for comm in $(grep -lsx 'slurmstepd.*' "$NODEMANAGER_ROOT"/proc/[0-9]*/comm); do
        grep -qsa infinity "${comm%comm}cmdline" || return 0
    done
    return 1
}

# Fails if slurmd keeps ending before the node has joined. A slurmd that only waits is left to boot_timeout.
await_joining() {
    local unit=nodemanager-slurmd.service
    for _ in {1..150}; do
        ! scontrol show node "$NODEMANAGER_NODE" &>/dev/null || return 0
        case $(systemctl show --property NRestarts "$unit") in
        NRestarts=[01]) sleep 2 ;;
        NRestarts=[0-9]*)
            ! has_steps || return 0
            systemctl stop "$unit"
            journalctl --no-pager --output cat --lines 20 --unit "$unit"
            return 1
            ;;
        *) return 0 ;;
        esac
    done
}
