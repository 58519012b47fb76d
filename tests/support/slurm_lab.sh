#!/bin/bash
# The processes of a private Slurm cluster. slurm_lab.py sets DIR up; anything may then call:
#
#   slurm_lab.sh DIR add-node NAME CONF   start a VM that runs `slurmd -Z --conf CONF`; prints its address
#   slurm_lab.sh DIR start-node NAME      start a VM for a node of slurm.conf; prints its address
#   slurm_lab.sh DIR boot VM SCRIPT       start a VM that runs a boot script; prints its address
#   slurm_lab.sh DIR kill-node VM         pull its plug; one that is off already is no error
#   slurm_lab.sh DIR running UNIT         succeed if that VM or service is on
#   slurm_lab.sh DIR signal UNIT SIGNAL   signal every process of a VM or service
#   slurm_lab.sh DIR service UNIT COMMAND ...   start a service beside the controller
#
# A VM inherits the caller's environment. LAB_MEMORY_MIB is the memory that it seems to have, and
# LAB_ADDRESS its address, if it must have a certain one. Its output goes to DIR/log/VM.out.
# If there is a DIR/nsswitch.conf, VMs and services use it.
#
# The lab is a PID namespace, and each unit in it is another, so nothing can outlive either, and no
# process is ever looked up by name or number. A unit's first process takes orders from a pipe.
set -euo pipefail
self=$0 lab=$1 verb=$2
shift 2
PATH=$PATH:/usr/sbin:/sbin

hub() { echo "/proc/$(<"$lab/hub.pid")/ns"; }
running() { [ -e "$lab/units/$1/on" ] && ! flock -sn "$lab/units/$1/on" true; }
signal() { echo "$2" 1<>"$lab/units/$1/orders"; }
await() {
    for _ in $(seq 3000); do "$@" && return; sleep 0.02; done
    echo "timed out: $* (see $lab/log)" >&2
    return 1
}
settled() { [ -e "$lab/units/$1/started" ]; }

start() { # unit, address or nothing, command
    local unit=$lab/units/$1
    ! running "$1" || { echo "$1 runs already" >&2; exit 1; }
    rm -rf "$unit"
    mkdir "$unit"
    mkfifo "$unit/orders"
    nsenter --mount="$(hub)/mnt" --wdns="$PWD" --net="$(hub)/net" --pid="$(hub)/pid_for_children" setsid -f \
        flock -o "$unit/on" bash "$self" "$lab" _isolate "$@" </dev/null >>"$lab/log/$1.out" 2>&1
    await settled "$1"
}

start_vm() { # name, command
    local name=$1 number
    shift
    number=$(flock "$lab/count" sh -c 'echo >>"$0"; wc -l <"$0"' "$lab/count")
    local address=${LAB_ADDRESS:-10.77.$((1 + number / 250)).$((number % 250 + 1))}
    start "$name" "$address,v$number" bash "$self" "$lab" _vm "$name" "$@"
    echo "$address"
}

case $verb in
add-node) start_vm "$1" slurmd -Z -N "$1" --conf "$2" ;;
start-node) start_vm "$1" slurmd -N "$1" ;;
boot) start_vm "$1" "$(realpath "$2")" ;;
service) SLURM_CONF=$lab/slurm.conf start "$1" "" "${@:2}" ;;
running) running "$1" ;;
signal) signal "$@" ;;
kill-node) ! running "$1" || { signal "$1" OFF; flock -s "$lab/units/$1/on" true; } ;;

_hub) # Lives until its standard input closes, which also happens if the test is killed.
    ip link set lo up
    ip link add br0 address 02:77:00:00:00:01 type bridge
    ip addr add 10.77.0.1/16 dev br0
    ip link set br0 up
    mount --bind /usr/bin "$lab/clients" # Outside, it holds scripts that enter these mounts.
    echo up
    cat >/dev/null ;;
_isolate)
    [ -z "$2" ] || exec unshare --net --uts bash "$self" "$lab" _wire "$@"
    exec unshare --pid --fork --mount-proc bash "$self" "$lab" _init "$1" "${@:3}" ;;
_wire)
    hostname "${1:0:63}" || hostname vm
    ip link set lo up
    ip link add eth0 type veth peer name "${2#*,}" netns "$(hub)/net"
    nsenter --net="$(hub)/net" ip link set "${2#*,}" master br0 up
    ip addr add "${2%,*}/16" dev eth0
    ip link set eth0 up
    exec bash "$self" "$lab" _isolate "$1" "" "${@:3}" ;;
_init)
    cd "$lab/units/$1"
    [ ! -e "$lab/nsswitch.conf" ] || mount --bind "$lab/nsswitch.conf" /etc/nsswitch.conf
    exec 3<>orders
    { status=0; "${@:2}" || status=$?; echo "$status" >status; } 3<&- &
    touch started
    while read -r order <&3 && [ "$order" != OFF ]; do kill "-$order" -1 || true; done ;;
_vm) # Each VM has its own munged: with a shared one, recent Slurm sees replayed credentials.
    unit=$lab/units/$1
    cp "$lab"/{cgroup,plugstack}.conf "$unit"
    for file in "$lab"/topology.*; do [ ! -e "$file" ] || cp "$file" "$unit"; done
    sed "s#^AuthInfo=.*#AuthInfo=socket=$unit/munge.sock#" "$lab/slurm.conf" >"$unit/slurm.conf"
    munged -F --key-file="$lab/munge.key" --socket="$unit/munge.sock" \
        --pid-file="$unit/munge.pid" --seed-file="$unit/munge.seed" 2>/dev/null &
    await test -S "$unit/munge.sock"
    mkdir "$unit/bin"
    printf '#!/bin/bash\nexec bash %q %q _slurmd %q "$@"\n' "$self" "$lab" "$(command -v slurmd)" >"$unit/bin/slurmd"
    # What a boot script does to its machine must stay within this VM.
    export NODEMANAGER_ROOT=$unit/root
    mkdir -p "$NODEMANAGER_ROOT/etc"
    ln -s /proc "$NODEMANAGER_ROOT/proc"
    cp /etc/hosts "$NODEMANAGER_ROOT/etc"
    mount --bind "$NODEMANAGER_ROOT/etc/hosts" /etc/hosts
    printf '#!/bin/bash\ntouch %q\necho OFF 1<>%q\n' "$unit/powered-off" "$unit/orders" >"$unit/bin/poweroff"
    printf '#!/bin/sh\nexit 1\n' | tee "$unit/bin/"{systemctl,lsblk} >"$unit/bin/blkid"
    chmod +x "$unit/bin/"*
    SLURM_CONF=$unit/slurm.conf PATH=$unit/bin:$PATH exec "${@:2}" ;;
_slurmd) # Stands in for the hardware and for the image's gres.conf, then runs the real slurmd.
    unit=$(dirname "$SLURM_CONF") command=("$1" -D -b) conf=
    shift
    while [ $# -gt 0 ]; do
        case $1 in
        --conf)
            conf=$2
            [[ -z ${LAB_MEMORY_MIB:-} || $conf == *RealMemory=* ]] || conf+=" RealMemory=$LAB_MEMORY_MIB"
            command+=(--conf "$conf")
            shift ;;
        --conf-server) echo "slurmd was told to fetch its configuration from $2" >&2; shift ;;
        *) command+=("$1") ;;
        esac
        shift
    done
    : >"$unit/gres.conf"
    if [[ $conf =~ Gres=([^ ]+) ]]; then
        for gres in ${BASH_REMATCH[1]//,/ }; do
            IFS=: read -r name type count <<<"$gres"
            [ -n "$count" ] || count=$type type=
            if [ "$name" = gpu ]; then
                for i in $(seq "$count"); do ln -s /dev/null "$unit/gpu$type$i"; done
                what="File=$unit/gpu$type[1-$count]"
            else
                what="Count=$count Flags=CountOnly"
            fi
            echo "Name=$name ${type:+Type=$type} $what" >>"$unit/gres.conf"
        done
    fi
    "${command[@]}" & ;;
*) echo "unknown command: $verb" >&2; exit 2 ;;
esac
