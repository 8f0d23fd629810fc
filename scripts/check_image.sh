#!/usr/bin/env bash
# Builds the image with buildah, then trains and predicts in it as an arbitrary user of group 0, on a read-only root.
# Run it as root. It needs no container engine and no registry: debootstrap and micromamba make a stand-in base image.
#
#   scripts/check_image.sh [DIRECTORY]     # DIRECTORY keeps the stand-in for the next run
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
base=${1:-$work}/base
buildah() { BUILDAH_ISOLATION=chroot command buildah --root "$work/images" --runroot "$work/run" --storage-driver vfs "$@"; }
finish() {
    [[ -z ${server:-} ]] || { kill "$server" && wait; } || true
    rm -rf "$work"
}
trap finish EXIT

if [[ ! -e $base/usr/local/bin/python ]]; then
    debootstrap --variant=minbase --include=ca-certificates bookworm "$base" >/dev/null
    micromamba create --quiet --yes --prefix "$work/python" --relocate-prefix /usr/local --channel conda-forge \
        "python=$(cat .python-version)"
    cp -a --remove-destination "$work/python/"{bin,lib} "$base/usr/local/"
    cp /etc/ssl/certs/ca-certificates.crt "$base/etc/ssl/certs/"
fi
builder=$(buildah from scratch)
buildah copy --quiet "$builder" "$base" /
buildah config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin "$builder"
buildah commit --quiet --rm "$builder" stand-in >/dev/null
buildah build --quiet --format docker --pull-never --build-arg BASE=localhost/stand-in --tag bernoullinet . >/dev/null

container=$(buildah from --pull-never bernoullinet)
image=$(buildah mount "$container")
echo "The image holds $(du -sm "$image" | cut -f1) MB."
cp -a "$image/models" "$work/models" # as a new volume is filled
install -d -m 1777 "$work/tmp"
mapfile -t settings < <(buildah inspect --format '{{range .Docker.Config.Env}}{{println .}}{{end}}' "$container" | grep .)

# What a container engine would do. `buildah run` cannot, since it writes to the root.
inside() {
    exec unshare --mount bash -ec '
        mount --bind -o ro "$0" "$0"
        for directory in proc dev; do mount --rbind "/$directory" "$0/$directory"; done
        for directory in models tmp; do mount --bind "$1/$directory" "$0/$directory"; done
        exec chroot --userspec=54321:0 "$0" env -i -C /models "${@:2}"' "$image" "$work" "${settings[@]}" "$@"
}

port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
key=$(python3 -c 'import secrets; print(secrets.token_urlsafe())')
ask() { curl --silent --show-error --fail --noproxy '*' -H "Authorization: Bearer $key" "127.0.0.1:$port$1" "${@:2}"; }

(inside sh -c '! touch /opt/cache/written 2>/dev/null && touch example/written && rm example/written')
inside BERNOULLINET_API_KEY="$key" BERNOULLINET_PORT=tcp://10.96.0.7:80 PYTHONPROFILEIMPORTTIME=1 PYTHONUNBUFFERED=1 \
    sh /usr/local/bin/entrypoint bernoullinet serve --host 127.0.0.1 --port "$port" >"$work/log" 2>&1 &
server=$!
ask /health/ready --retry 60 --retry-delay 1 --retry-all-errors >/dev/null 2>&1 || { cat "$work/log"; exit 1; }

ask /samples/mars >"$work/births.csv"
ask /train -F model=births -F label=athlete -F "file=@$work/births.csv" >"$work/job.json"
job=$(python3 -c 'import json, sys; print(json.load(sys.stdin)["id"])' <"$work/job.json")
ask "/jobs/$job/events" --max-time 300 | grep '"succeeded"' >/dev/null
ask /predict --retry 5 --retry-all-errors -H 'Content-Type: application/json' \
    -d '{"model": "births", "births": [{"utc": "1924-04-24T19:00:00Z", "latitude": 48.86, "longitude": 2.34}]}'
# Numba is imported only to compile a kernel.
if grep -q '| *numba\.core' "$work/log" || ! grep -q '| *llvmlite' "$work/log"; then
    echo "Expected every kernel to load from the image's cache." >&2
    exit 1
fi
printf '\nThe image trained and predicted, with every kernel loaded from its cache.\n'
