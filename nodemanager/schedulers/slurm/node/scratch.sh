# Mounts the VM's instance disks on Slurm's TmpFS.

# Only the model tells an instance disk from a volume that holds, or will hold, someone's data.
blank_instance_disks() {
    local disk model
    lsblk -dnpo NAME,MODEL | while read -r disk model; do
        case ${model//_/ } in
        'Amazon EC2 NVMe Instance Storage' | 'Microsoft NVMe Direct Disk'* | EphemeralDisk) ;;
        'nvme card' | 'nvme card'[0-9]*) ;;
        *) continue ;;
        esac
        # A partition, a holder or a mount would add to lsblk's answer. blkid's 2 is "no signature".
        [ "$(lsblk -nro TYPE,MOUNTPOINT "$disk")" = 'disk ' ] || continue
        blkid -p "$disk" >/dev/null || [ $? != 2 ] || echo "$disk"
    done
}

format_scratch() {
    local device=$2 staging=$NODEMANAGER_DIR/scratch
    if (($# > 2)) && command -v mdadm >/dev/null; then
        # The kernel makes a numbered device at once. A named one is udev's, and can be late on a busy boot.
        for device in /dev/md{127..100}; do [ -e "$NODEMANAGER_ROOT$device" ] || break; done
        mdadm --create "$device" --run --level 0 --raid-devices $(($# - 1)) "${@:2}"
    elif (($# > 2)); then
        echo "The image has no mdadm, so only $device is used."
    fi
    mkfs.ext4 -q -m 0 -E nodiscard -L slurm-scratch "$device"
    # The mount would hide what the folder holds.
    mkdir -p "$staging"
    mount "$device" "$staging"
    cp -a "$1/." "$staging"
    umount "$staging"
    mount "$device" "$1"
}

# Takes the MiB that the size states and, if that is less, the MiB that the node must have.
mount_scratch() {
    local config folder disks size tries=0
    until config=$(env ${NODEMANAGER_CONF_SERVER:+SLURM_CONF_SERVER="$NODEMANAGER_CONF_SERVER"} scontrol show config); do
        ((++tries < 10)) || return 1
        sleep 3
    done
    folder=$(sed -n 's/^TmpFS *= //p' <<<"$config")
    folder=${folder//%[nh]/$NODEMANAGER_NODE}
    [ -d "$folder" ] || install -d -m 1777 "$folder"
    if ! mountpoint -q "$folder"; then
        mapfile -t disks < <(blank_instance_disks)
        if ((${#disks[@]})); then
            format_scratch "$folder" "${disks[@]}"
        elif disks=("$(blkid -L slurm-scratch)"); then
            mount "${disks[0]}" "$folder" # This VM has been rebooted.
        fi
    fi
    # A file system is a little smaller than its disks. A real shortfall is left for Slurm to refuse.
    size=$(($(stat -f -c '%b * %S' "$folder") >> 20))
    echo "$folder has $size MiB, and the size states $1."
    ((size >= $1 || size * 10 < ${2:-$1} * 9)) || NODEMANAGER_CONF=${NODEMANAGER_CONF/TmpDisk=$1/TmpDisk=$size}
}
