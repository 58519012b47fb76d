#!/bin/bash
# Builds the disk of a QEMU guest: a stock Debian with systemd and cloud-init, and then our recipe. Needs root.
#
#   image.sh SUITE DIR [CHECKOUT]      writes DIR/{base.img,vmlinuz,initrd}
#
# DIR holds `recipe`, `munge.key` and perhaps `slurm.conf` and `cgroup.conf`. With CHECKOUT, the image also gets
# slurmctld and that nodemanager. The stock system is kept in ~/.cache/nodemanager. Its cloud-init reads only a
# seed disk, and so asks no metadata service.
set -euo pipefail
suite=$1 dir=$2 checkout=${3:-} stock=${XDG_CACHE_HOME:-$HOME/.cache}/nodemanager/guest-$1
root=$dir/root

inside() { unshare --pid --fork --uts --mount-proc="$root/proc" chroot "$root" "$@"; }

if [ ! -d "$stock" ]; then
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | awk '!/security/ && !seen++')
    packages=systemd-sysv,udev,dbus,linux-image-cloud-amd64,cloud-init,ifupdown,iproute2,procps
    mkdir -p "$(dirname "$stock")"
    rm -rf --one-file-system "$stock.new"
    # The guest's apt judges a mirror's age as this machine's does.
    unshare --mount mmdebstrap --aptopt="$(apt-config dump Acquire::Check-Valid-Until Acquire::Check-Date)" \
        --quiet --variant=minbase --keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
        --include="$packages,openmpi-bin,python3-mpi4py" "$suite" "$stock.new" "$mirror"
    mv "$stock.new" "$stock"
fi

cp -a "$stock" "$root"
cat >"$root/etc/cloud/cloud.cfg.d/90-tests.cfg" <<END
datasource_list: [NoCloud]
locale: false
ssh_genkeytypes: []
manage_etc_hosts: true
END
echo '/dev/vda / ext4 defaults 0 1' >"$root/etc/fstab"
printf '#!/bin/sh\nexit 101\n' >"$root/usr/sbin/policy-rc.d"
chmod +x "$root/usr/sbin/policy-rc.d"
mkdir -p "$root/etc/slurm"
cp "$dir"/{recipe,munge.key} "$root/root"
[ ! -e "$dir/slurm.conf" ] || cp "$dir/slurm.conf" "$root/root"
[ ! -e "$dir/cgroup.conf" ] || cp "$dir/cgroup.conf" "$root/etc/slurm"
inside bash -c 'cd /root && shopt -s nullglob && bash recipe munge.key slurm.con[f]'

if [ -n "$checkout" ]; then
    inside env DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends slurmctld
    inside systemctl disable slurmctld
    # As in the manual, but this machine's pip fetches the packages, for the guest's Python.
    inside python3 -m venv --without-pip /opt/nodemanager
    packages=$(echo "$root"/opt/nodemanager/lib/python*/site-packages)
    version=$(basename "$(dirname "$packages")")
    mkdir "$dir/source"
    cp -a "$checkout"/{nodemanager,pyproject.toml} "$dir/source"
    python -m pip install --quiet --no-compile --target "$packages" --python-version "${version#python}" \
        --only-binary :all: --constraint "$checkout/requirements.lock" "$dir/source"
    sed '1c#!/opt/nodemanager/bin/python' "$packages/bin/nodemanager" >"$root/opt/nodemanager/bin/nodemanager"
    chmod +x "$root/opt/nodemanager/bin/nodemanager"
    ln -s /opt/nodemanager/bin/nodemanager "$root/usr/local/bin"
    inside python3 -m compileall -q /opt/nodemanager/lib
fi

# The tests' way in: a shell for each connection, on the lab's private network.
units=$root/etc/systemd/system
printf '[Socket]\nListenStream=7000\nAccept=yes\n[Install]\nWantedBy=sockets.target\n' >"$units/shell.socket"
printf '[Service]\nExecStart=-/bin/bash\nStandardInput=socket\nKillMode=process\n' >"$units/shell@.service"
inside systemctl enable shell.socket

# A guest has no name server and no time server to ask.
rm "$root/usr/sbin/policy-rc.d"
: >"$root/etc/resolv.conf"
sed -i -E '/^(pool|server|sourcedir) /d' "$root/etc/chrony/chrony.conf"
sed -i -E 's/^hosts:.*/hosts: files/' "$root/etc/nsswitch.conf"

cp "$root"/boot/vmlinuz-* "$dir/vmlinuz"
cp "$root"/boot/initrd.img-* "$dir/initrd"
mke2fs -q -t ext4 -d "$root" "$dir/base.img" 4G
rm -rf --one-file-system "$root"
