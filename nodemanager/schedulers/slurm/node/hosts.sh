# Gives the host the node's name, and keeps the names of Slurm's nodes in /etc/hosts.

# Replaces our lines with those on standard input, which are `address name`.
write_hosts() {
    local hosts=$NODEMANAGER_ROOT/etc/hosts text
    text=$(
        # Some images give the host name a loopback address, on which no peer could reach a job.
        awk -v node="$NODEMANAGER_NODE" '/ # nodemanager$/ { next }
            /^(127\.|::1)/ { for (i = 2; i <= NF; i++) if ($i == node) $i = ""; if (!split($0, w) || !w[2]) next }
            { print }' "$hosts" || exit
        grep -E '^([0-9.]+|[0-9a-f.]*:[0-9a-f:.]+) [[:alnum:]][[:alnum:]._-]*$' | sort -u | sed 's/$/ # nodemanager/'
    )
    # The file is written in place, since it may be a mount, and is never empty meanwhile.
    if [ "$text" != "$(<"$hosts")" ]; then
        printf '%s\n' "$text" 1<>"$hosts"
        truncate --size "$(printf '%s\n' "$text" | wc -c)" "$hosts"
    fi
}

name_host() {
    local address
    if [ ! -w "$NODEMANAGER_ROOT/etc/hosts" ] || ! hostname "$NODEMANAGER_NODE"; then
        echo "The host name cannot be set, so jobs may not resolve the node's name."
        return
    fi
    [ ! -d "$NODEMANAGER_ROOT/run/systemd/system" ] || echo "$NODEMANAGER_NODE" >"$NODEMANAGER_ROOT/etc/hostname"
    read -r address _ < <(hostname -I 2>/dev/null) || true
    write_hosts <<<"${address:-127.0.1.1} $NODEMANAGER_NODE"
}

# Steps that start together share one question to the controller, if it was asked after they began.
update_hosts() {
    local began nodes asked=$NODEMANAGER_DIR/asked
    began=$(date +%s%N)
    exec 9>>"$asked"
    flock 9
    (($(<"$asked") + 0 < began)) || return 0
    date +%s%N >"$asked"
    nodes=$(sinfo --noheader --all --Node --format '%o %N')
    write_hosts <<<"$nodes"
}

# A job can start a second after its last node has joined, so no timer would do. slurmd starts this in place of
# slurmstepd, which has arguments only when it is not about to run a step.
wrap_slurmstepd() {
    local real wrapper=$NODEMANAGER_DIR/slurmstepd
    real=$(PATH=$(dirname "$(readlink -f "$(command -v slurmd)")"):$PATH command -v slurmstepd) || {
        echo "slurmstepd is not on PATH, so jobs may not resolve other nodes' names."
        return
    }
    printf '#!/bin/bash\n[ $# != 0 ] || timeout 5 bash %q update_hosts </dev/null &>/dev/null\nexec %q "$@"\n' \
        "$NODEMANAGER_DIR/node" "$real" >"$wrapper"
    chmod 700 "$wrapper"
}
