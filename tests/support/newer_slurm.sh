#!/bin/bash
# Runs a command with a newer Debian suite's Slurm laid over /usr. Installs nothing, and needs root.
#
#   newer_slurm.sh SUITE COMMAND ...      trixie has Slurm 24.11, and forky 26.05
#
# The first call for a suite downloads about 60 MB from the mirror that apt uses, into ~/.cache/nodemanager.
set -euo pipefail
[ $# -ge 2 ] || { sed -n '2,6s/^# \{0,1\}//p' "$0" >&2; exit 2; }
suite=$1 cache=${XDG_CACHE_HOME:-$HOME/.cache}/nodemanager/slurm-$1
shift

download() {
    local mirror deb
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | awk '!/security/ && !seen++')
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >"$cache/sources.list"
    : >"$cache/status"
    cat >"$cache/apt.conf" <<END
Dir::Etc::sourcelist "$cache/sources.list"; Dir::Etc::sourceparts "$cache/empty";
Dir::Etc::preferencesparts "$cache/empty";
Dir::State::lists "$cache/lists"; Dir::State::status "$cache/status"; Dir::Cache "$cache/cache";
Acquire::Languages "none"; APT::Install-Recommends "false"; APT::Sandbox::User "root";
END
    # What a broken-off download has left may be of the release that the suite had then.
    rm -rf "$cache/root" "$cache"/cache/archives/*.deb
    apt-get -qq -c "$cache/apt.conf" update
    apt-get -qq -c "$cache/apt.conf" -y --download-only install \
        slurmctld slurmd slurm-client slurmdbd slurm-wlm-basic-plugins slurm-wlm-jwt-plugin
    for deb in "$cache"/cache/archives/{lib,slurm,zlib}*.deb; do dpkg -x "$deb" "$cache/root"; done
    touch "$cache/ready"
}

mkdir -p "$cache"/{lists/partial,cache/archives/partial,empty}
(flock 9; [ -e "$cache/ready" ] || download) 9>"$cache/lock" >&2
# The second mount hides the installed version's plugins.
exec unshare -m sh -ec 'mount -t overlay overlay -o "lowerdir=$0/usr:/usr" /usr
    for plugins in /usr/lib/*/slurm-wlm; do mount --bind "$0$plugins" "$plugins"; done
    exec "$@"' "$cache/root" "$@"
