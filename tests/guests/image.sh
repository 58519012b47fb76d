#!/bin/bash
# Builds the disk of a QEMU guest: a stock Debian with systemd and cloud-init, and then our recipe. Needs root.
#
#   image.sh SUITE DIR RECIPE MUNGE_KEY SLURM_CONF      writes DIR/{base.img,vmlinuz,initrd}
#
# The stock system is kept in ~/.cache/nodemanager. Its cloud-init reads only a seed disk, and so asks no
# metadata service. Whatever is in DIR/files is copied into the image last.
set -euo pipefail
suite=$1 dir=$2 stock=${XDG_CACHE_HOME:-$HOME/.cache}/nodemanager/guest-$1
root=$dir/root

if [ ! -d "$stock" ]; then
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | awk '/debian\/$/ && !seen++')
    packages=systemd-sysv,udev,dbus,linux-image-cloud-amd64,cloud-init,ifupdown,iproute2,procps,openmpi-bin
    mkdir -p "$(dirname "$stock")"
    rm -rf "$stock.new"
    mmdebstrap --quiet --variant=minbase --keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
        --include="$packages" "$suite" "$stock.new" "$mirror"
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
cp "$3" "$root/root/recipe"
cp "$4" "$root/root/munge.key"
cp "$5" "$root/root/slurm.conf"
printf '#!/bin/sh\nexit 101\n' >"$root/usr/sbin/policy-rc.d"
chmod +x "$root/usr/sbin/policy-rc.d"
unshare --pid --fork --mount-proc="$root/proc" chroot "$root" bash -c 'cd /root && bash recipe munge.key slurm.conf'
rm "$root/usr/sbin/policy-rc.d"

# A guest has no name server and no time server to ask.
: >"$root/etc/resolv.conf"
sed -i -E '/^(pool|server) /d' "$root/etc/chrony/chrony.conf"
sed -i -E 's/^hosts:.*/hosts: files/' "$root/etc/nsswitch.conf"

[ ! -d "$dir/files" ] || cp -dR --preserve=mode "$dir/files/." "$root"
cp "$root"/boot/vmlinuz-* "$dir/vmlinuz"
cp "$root"/boot/initrd.img-* "$dir/initrd"
mke2fs -q -t ext4 -d "$root" "$dir/base.img" 3G
rm -rf "$root"
