#!/bin/bash
# Builds the disk of a small QEMU guest with a kubelet, containerd, runc, CNI plugins and one container image.
#
#   kubelet_image.sh DIR KUBELET      writes DIR/{root.img,vmlinuz,busybox}
#
# Debian's packages are only unpacked, so this installs nothing and needs no root.
set -euo pipefail
dir=$(realpath "$1") kubelet=$(realpath "$2") here=$(dirname "$(realpath "$0")")
cd "$dir"

kernel=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends/ {print $2}')
apt-get -qq download containerd runc busybox-static containernetworking-plugins "$kernel"
for package in *.deb; do dpkg-deb --extract "$package" debian; done
cp debian/boot/vmlinuz-* vmlinuz
find debian -type f -name busybox -path '*bin/*' -exec cp {} busybox ';'

mkdir -p root/{bin,proc,sys,dev,run,tmp,modules,seed,var/log,etc/{containerd,cni/net.d},opt/cni/bin}
cp busybox debian/usr/bin/{containerd,containerd-shim-runc-v2,ctr} debian/usr/sbin/runc /bin/bash root/bin
cp "$kubelet" root/bin/kubelet
cp debian/usr/lib/cni/{ptp,host-local,loopback} root/opt/cni/bin
find debian -name '*.ko' | grep -E '/(virtio[a-z_]*|.*failover|overlay|veth)\.ko' | xargs cp -t root/modules
ldd root/bin/{runc,bash} "$kubelet" | grep -oE ' /lib[^ ]*|	/lib[^ ]*' | sort -u | xargs cp --parents -Lt root
install "$here/kubelet_init" root/init

# The container image is busybox alone. It also serves as each pod's sandbox.
mkdir -p box/files/bin
cp busybox box/files/bin
for program in sh sleep true; do ln -s busybox "box/files/bin/$program"; done
tar -C box/files -cf box/layer.tar .
cat >box/config.json <<END
{"architecture": "amd64", "os": "linux", "config": {"Env": ["PATH=/bin"], "Cmd": ["sleep", "999999"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum box/layer.tar | cut -c1-64)"]}}
END
echo '[{"Config": "config.json", "RepoTags": ["localhost/box:1"], "Layers": ["layer.tar"]}]' >box/manifest.json
tar -C box -cf root/box.tar manifest.json config.json layer.tar

cat >root/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/box:1"
disable_apparmor = true
END
cat >root/etc/cni/net.d/10-pods.conf <<END
{"cniVersion": "0.4.0", "name": "pods", "type": "ptp", "ipam": {"type": "host-local", "subnet": "10.88.0.0/24"}}
END
echo root:x:0:0::/:/bin/sh >root/etc/passwd
echo root:x:0: >root/etc/group
echo 127.0.0.1 localhost >root/etc/hosts
echo ID=guest >root/etc/os-release
: >root/etc/resolv.conf
ln -s /run root/var/run

mke2fs -q -t ext4 -O ^has_journal -d root root.img 2G
rm -rf ./*.deb debian box root
