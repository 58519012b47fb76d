#!/bin/bash
# An example recipe for a node's image. Start a VM from the cloud's stock image of the controller's own
# Debian or Ubuntu release, so that Slurm's versions match. Copy this script and the controller's
# /etc/munge/munge.key and /etc/slurm/slurm.conf to it, and run there, as root or from Packer:
#
#   bash build-image.sh munge.key slurm.conf
#
# Then save the VM's disk as a private image: whoever can read the munge key can act as any user.
# On Azure, generalize the VM first, and capture it into a gallery, as docs/azure.md describes.
# Leave out slurm.conf if the pools set `boot.conf_server`.
set -euo pipefail
munge_key=${1:?usage: build-image.sh MUNGE_KEY [SLURM_CONF]}
slurm_conf=${2:-}

export DEBIAN_FRONTEND=noninteractive
apt-get update
apt-get install --yes --no-install-recommends chrony curl dbus e2fsprogs mdadm munge slurm-client slurmd

install --owner munge --group munge --mode 0400 "$munge_key" /etc/munge/munge.key
[ -z "$slurm_conf" ] || install --mode 0644 "$slurm_conf" /etc/slurm/slurm.conf
shred --remove "$munge_key"
systemctl enable chrony munge

# The boot script runs slurmd as a unit of its own, under the node's name. The packaged one would start a second.
systemctl mask slurmd

# Upgrades at boot delay every node, and may restart services under a job. Build a new image instead.
systemctl mask apt-daily.timer apt-daily-upgrade.timer unattended-upgrades.service

# Add here what jobs need: your users, with the controller's ids; file system clients; GPU drivers and
# an /etc/slurm/gres.conf; your software.

apt-get clean
if command -v cloud-init >/dev/null; then
    cloud-init clean --logs
fi
truncate --size 0 /etc/machine-id
