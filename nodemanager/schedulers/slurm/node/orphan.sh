# Powers the VM off once it has long had neither a job nor a sign of the daemon.

# Prints a node's record, or nothing if Slurm has no such node. Fails if the controller does not answer.
show_node() {
    local record
    if record=$(scontrol -a -F -o show node "$1" 2>/dev/null) && [[ $record == "NodeName=$1 "* ]]; then
        echo "$record"
    else
        [[ $record == "Node $1 not found"* || $record == 'No nodes in the system'* ]]
    fi
}

field() {
    [[ $2 =~ \ $1=([^ ]*) ]] && echo "${BASH_REMATCH[1]}"
}

# Succeeds if the node of this record has no job, and nobody has a claim on it.
is_unused() {
    local state reason=${1#* Reason=} hold='"nodemanager_held_until":"(inf|[0-9]+)' prefix
    ! has_steps || return 1
    [ -n "$1" ] || return 0
    state=$(field State "$1")
    [[ $(field CPUAlloc "$1") == 0 && ! $state =~ COMPLETING|RESERVED|MAINT|REBOOT|FAIL ]] || return 1
    if [[ $1 =~ $hold ]]; then
        [[ ${BASH_REMATCH[1]} != inf ]] && ((BASH_REMATCH[1] < $(date +%s))) || return 1
    fi
    [[ $state =~ DRAIN|DOWN && $reason != "$1" ]] || return 0
    for prefix in nodemanager: "${broken_reasons[@]}"; do
        [[ ${reason,,} != "$prefix"* ]] || return 0
    done
    return 1
}

# A job that is suspended holds no CPUs, and may have no step.
has_no_job() {
    local jobs
    jobs=$(squeue -a -h -w "$NODEMANAGER_NODE" -t CF,R,S,ST,CG -o %A) && [ -z "$jobs" ]
}

# Drains the node, and succeeds if a fresh read then shows it drained and empty, and the lease still as in $2.
# The lease is read last: a daemon that renews it later finds the drain, and never lifts it.
drain_for_good() {
    local record=$1 lease
    if [ -n "$record" ]; then
        has_no_job || return 1
        [[ $record == *" Reason=$terminating"* ]] ||
            scontrol update NodeName="$NODEMANAGER_NODE" State=DRAIN Reason="$orphaned" || return 1
    fi
    record=$(show_node "$NODEMANAGER_NODE") && is_unused "$record" || return 1
    if [ -n "$record" ]; then
        [[ $(field State "$record") == *DRAIN* && $record =~ \ Reason=($orphaned|$terminating) ]] || return 1
        has_no_job || return 1
    fi
    lease=$(show_node "$lease_node") && [ "${lease#* Comment=}" = "$2" ]
}

# Time is counted in sleeps, so that a clock which is set cannot shorten it.
watch_for_daemon() {
    local timeout=$1 period=$2 waited=0 record lease signs seen=
    while sleep "$period"; do
        signs=
        if record=$(show_node "$NODEMANAGER_NODE") && is_unused "$record" && lease=$(show_node "$lease_node"); then
            lease=${lease#* Comment=}
            signs="$(field LastBusyTime "$record" || true) $lease"
        fi
        if [[ -z $signs || $signs != "$seen" ]]; then
            seen=$signs waited=0
        elif (((waited += period) >= timeout)) && drain_for_good "$record" "$lease"; then
            echo "nodemanager: no job and no sign of the daemon for $waited s, so the VM powers off"
            exec poweroff
        fi
    done
    return 1
}
