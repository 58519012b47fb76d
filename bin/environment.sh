# Sourced by the other scripts here, with $root set to the checkout. Everything is said on stderr.

PYTHONS='python3 python3.14 python3.13 python3.12 python3.11'

say() {
    echo "nodemanager: $*" >&2
}

enabled_services() {
    find /etc/systemd/system -type l -path '*.wants/*' 2>/dev/null || true
}

# Installs those of the Debian packages that are missing, and neither starts nor enables their services.
install_packages() (
    missing=
    for package; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
    done
    [ -n "$missing" ] || exit 0
    if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
        say "not root on Debian or Ubuntu, so these packages are not installed:$missing"
        exit 0
    fi
    say "installing$missing"
    if [ ! -e /usr/sbin/policy-rc.d ]; then
        trap 'rm -f /usr/sbin/policy-rc.d' EXIT
        trap 'exit 1' HUP INT TERM
        printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
        chmod +x /usr/sbin/policy-rc.d
    fi
    before=$(enabled_services)
    export DEBIAN_FRONTEND=noninteractive
    apt-get -qq update >&2 </dev/null
    # shellcheck disable=SC2086
    apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends $missing >&2 </dev/null
    enabled_services | while read -r link; do
        echo "$before" | grep -qxF "$link" || rm "$link"
    done
)

find_python() {
    for candidate in ${PYTHON:-$PYTHONS}; do
        if "$candidate" -Ic 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    return 1
}

require_python() {
    find_python && return
    install_packages python3-venv
    find_python && return
    say "needs Python 3.11 or later with its venv module; install it, or name it in PYTHON"
    return 1
}

# Sets $venv to .venvs/$1, with the checkout and its extra $2 installed at the locked versions.
use_environment() {
    venv=$root/.venvs/$1
    wanted="$venv $(cat "$root/requirements.lock" "$root/pyproject.toml" | cksum)"
    is_current || build_environment "$2" </dev/null >&2
}

is_current() {
    [ -x "$venv/bin/python" ] && [ "$(cat "$venv/complete" 2>/dev/null)" = "$wanted" ]
}

build_environment() (
    python=$(require_python)
    mkdir -p "$root/.venvs"
    # The lock belongs to the descriptor, so it lasts until this subshell ends.
    exec 9>"$root/.venvs/lock"
    "$python" -Ic 'import fcntl; fcntl.flock(9, fcntl.LOCK_EX)'
    is_current && exit
    say "setting up $venv; this is done once"
    cd "$root"
    rm -f "$venv/complete"
    # An environment cannot be moved. One that has not been is updated in place: a daemon may be using it.
    if ! grep -qsF "$venv" "$venv/pyvenv.cfg" || ! "$venv/bin/python" -Im pip --version >/dev/null 2>&1; then
        "$python" -Im venv --clear "$venv"
    fi
    "$venv/bin/python" -Im pip install -qq --disable-pip-version-check \
        --constraint requirements.lock --editable ".[$1]"
    echo "$wanted" >"$venv/complete"
)
