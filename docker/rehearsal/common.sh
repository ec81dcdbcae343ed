set -eu
trap "exit 1" INT TERM  # as a container's first process, a shell would ignore these

wait_for() {
    seconds=0
    until [ -e "$1" ]; do
        [ $((seconds += 1)) -le 900 ] || { echo "Gave up waiting for $1" >&2; exit 1; }
        sleep 1
    done
}

study="/exchange/study.toml --set method.name=$METHOD"
finished="/exchange/$METHOD.finished"
