# shellcheck shell=bash
# Sourced by the other scripts, from the top of the tree: the list of Debian packages, and builds.

is_debian_12() {
    grep -qx 'VERSION_CODENAME=bookworm' /etc/os-release
}

# Ninja builds, but gcc needs make to optimise at link time on more than one core.
declare -A packages=(
    [build]="cmake gcc libc6-dev make ninja-build pkgconf protobuf-c-compiler libcmocka-dev
             libhiredis-dev libjansson-dev libjs-chart.js liblua5.1-0-dev libpq-dev
             libnghttp2-dev libprotobuf-c-dev libsodium-dev libssl-dev libuv1-dev libyaml-dev"
    [serve]="curl haproxy postgresql redis-server
             python3 python3-cryptography python3-psutil python3-psycopg2 python3-redis python3-yaml"
    [test]="nghttp2-client protobuf-compiler python3-grpcio python3-h2 python3-protobuf
            caddy chromium chromium-driver iproute2 libfaketime mount nftables nginx pgbouncer
            jq nodejs python3-jsonschema python3-pytest python3-pytest-xdist python3-selenium
            xz-utils"
    [lint]="black clang-format clang-tidy eslint flake8 lua-check mypy node-typescript shellcheck"
    [deb]="dpkg-dev file"
    [fuzz]="clang libclang-rt-dev xz-utils"
    [bench]="protobuf-compiler python3-grpcio python3-protobuf
             chromium chromium-driver libnginx-mod-http-lua lua-nginx-redis nginx nodejs
             python3-selenium"
)
# Debian 12 has llhttp only as the C sources in a Node.js package, and promtool with its server.
if is_debian_12; then
    packages[build]+=" node-llhttp"
    packages[test]+=" prometheus"
else
    packages[build]+=" libllhttp-dev"
    packages[test]+=" promtool"
fi
# Other builds of Node.js bring their own npm, and conflict with Debian's.
command -v npm >/dev/null || packages[bench]+=" npm"

# Runs as root. Debian starts and enables a server as it installs it, but we only run private ones.
# A server that was there before is left as it is.
install_without_services() {
    local service new=()
    for service in caddy haproxy nginx pgbouncer postgresql prometheus redis-server; do
        [[ -e /etc/init.d/$service || -e /lib/systemd/system/$service.service ]] || new+=("$service")
    done
    if [[ ! -e /usr/sbin/policy-rc.d ]]; then
        trap 'rm -f /usr/sbin/policy-rc.d' EXIT
        printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
        chmod +x /usr/sbin/policy-rc.d
    fi
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
    for service in "${new[@]}"; do
        [[ ! -e /etc/init.d/$service ]] || /usr/sbin/update-rc.d "$service" disable
        # Caddy has only a unit, and systemctl may not be there to disable it.
        rm -f "/etc/systemd/system/multi-user.target.wants/$service.service"
    done
}

# install_packages GROUP...: installs those that are missing.
install_packages() {
    local group package installed missing=() sudo=()
    installed=$(dpkg-query -W -f '${Package} ${db:Status-Status}\n')
    for group in "$@"; do
        for package in ${packages[$group]}; do
            grep -qxF "$package installed" <<<"$installed" || missing+=("$package")
        done
    done
    ((${#missing[@]})) || return 0

    echo "Installing ${missing[*]}" >&2
    if ((EUID != 0)); then
        sudo=(sudo)
        command -v sudo >/dev/null || {
            echo "That needs root or sudo. As root: apt-get install ${missing[*]}" >&2
            return 1
        }
    fi
    "${sudo[@]}" bash -ec "$(declare -f install_without_services); install_without_services \"\$@\"" \
        install "${missing[@]}" >&2
}

# build FOLDER TARGET [CMAKE OPTION...]: waits for any other script that is building there.
build() {
    mkdir -p "$1"
    {
        flock 3
        cmake -S . -B "$1" -G Ninja "${@:3}" >/dev/null && ninja -C "$1" "$2" >&2
    } 3>"$1/lock"
}
