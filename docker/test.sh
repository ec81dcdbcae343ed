#!/usr/bin/env bash
# Builds the images, runs the compose studies to their reports, and sets up two site folders side by side.
# Without a Docker engine this needs root, podman with its DNS helper (aardvark-dns, or dnsname under CNI),
# podman-compose, runc and debootstrap.
set -euo pipefail
cd "$(dirname "$0")"
project="fedsurv-test-$$"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

if docker info >/dev/null 2>&1; then
    engine=(docker)
    build_options=()
    compose() { docker compose --project-name "$project" --profile adfed "$@"; }
    in_folder() { (cd "$1" && shift && docker compose "$@"); }
else
    # These settings let podman work in a sandbox too, where it has no registry and may not raise limits.
    export CONTAINERS_CONF="$scratch/containers.conf"
    printf '%s\n' '[containers]' 'default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]' \
        '[engine]' 'runtime = "runc"' 'cgroup_manager = "cgroupfs"' 'events_logger = "file"' >"$CONTAINERS_CONF"
    engine=(podman)
    base=localhost/fedsurv-base
    if ! podman image exists "$base"; then
        debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates bookworm "$scratch/root" >/dev/null
        cp /etc/ssl/certs/ca-certificates.crt "$scratch/root/etc/ssl/certs/"
        tar -C "$scratch/root" -c . | podman import --change 'ENV PIP_CERT=/etc/ssl/certs/ca-certificates.crt' \
            --change 'ENV PATH=/usr/sbin:/usr/bin' - "$base"
    fi
    python3 -m pip download --quiet --no-deps --dest "$scratch" --constraint ../constraints.txt torch
    find "$scratch" -maxdepth 1 -name 'torch-*+cpu*.whl' -exec cp {} wheels \;
    build_options=(--format docker --network host --layers --build-arg "BASE=$base"
        --ulimit nofile=1024:1024 --ulimit nproc=1024:1024)
    # The bridge lives in a network namespace of its own.
    compose() { unshare --net sh -c 'ip link set lo up && exec podman-compose "$@"' - -p "$project" "$@"; }
    in_folder() { (cd "$1" && shift && unshare --net podman-compose "$@"); }
fi

"${engine[@]}" build "${build_options[@]}" -f Dockerfile --target server -t localhost/fedsurv ..
"${engine[@]}" build "${build_options[@]}" -f Dockerfile --target client -t localhost/fedsurv-site ..
"${engine[@]}" build "${build_options[@]}" -f Dockerfile --target client-slim -t localhost/fedsurv-site-slim ..
size=$("${engine[@]}" image inspect --format '{{.Size}}' localhost/fedsurv-site-slim)
echo "The slim image has $((size / 1000000)) MB."
test "$size" -le 1200000000
"${engine[@]}" run --rm --network none --entrypoint python localhost/fedsurv-site \
    -c 'import os, torch; assert os.getuid() != 0 and torch.version.cuda is None'

# Two federations at one hospital: taking one folder down leaves both homes as they were.
export IMAGE=localhost/fedsurv-site-slim
# Debian's podman-compose cannot run a service without a network, so `site` stands in for `admin`.
folders=("$scratch/$project-a" "$scratch/$project-b")
for folder in "${folders[@]}"; do
    mkdir -m 777 "$folder" "$folder"/{state,data,exchange}
    cp ../deploy/site/compose.yaml "$folder"
    in_folder "$folder" run --rm --no-deps -T site init home --name "$(basename "$folder")" --out /tmp/request
done
in_folder "${folders[1]}" down --volumes
for folder in "${folders[@]}"; do
    in_folder "$folder" run --rm --no-deps -T site log home | grep "created.*$(basename "$folder")"
    in_folder "$folder" down
    "${engine[@]}" run --rm --network none -v "$folder/state:/state" --entrypoint rm "$IMAGE" -r /state/home
done

# A copy, so that the test leaves nothing in results/.
mkdir -p "$scratch/docker/results"
cp -r compose.yaml rehearsal "$scratch/docker"
cd "$scratch/docker"
trap 'compose down --volumes >/dev/null 2>&1; rm -rf "$scratch"' EXIT
compose up --no-build helper coordinator site-1 site-2 site-3
grep -q '"transport": "link"' results/*/results.json
grep -q 'at 3 sites\|across 3 sites' results/*/report.html
compose down
compose up --no-build enroller peer-1 peer-2 peer-3
grep -q '"transport": "peers"' results/adfed-*/results.json
echo "The containers ran both studies to a report, one of them with the slim image."
