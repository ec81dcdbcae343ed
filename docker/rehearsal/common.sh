set -eu
trap "exit 1" INT TERM  # as a container's first process, a shell would ignore these

wait_for() {
    seconds=0
    until [ -e "$1" ]; do
        [ $((seconds += 1)) -le 900 ] || { echo "Gave up waiting for $1" >&2; exit 1; }
        sleep 1
    done
}

hand_out_data() {
    [ ! -e /exchange/study.toml ] || return 0
    fedsurv demo-data /tmp/demo
    cp -r /tmp/demo/site-* /demo
    cp /tmp/demo/study.toml /exchange/study.new
    mv /exchange/study.new /exchange/study.toml
}

carry_out() {
    out=$(mktemp -d "/results/$(basename "$1")-XXXX")
    cp -r "$1/." "$out"
    chown -R --reference=/results "$out"
    echo "Report: ${out#/}/report.html"
}

enrol_and_invite() {
    for site in "$@"; do
        wait_for "/exchange/$site.request"
        fedsurv federation enrol "$federation" "/exchange/$site.request"
    done
    for site in "$@"; do
        [ -e "/exchange/$site.invite" ] || fedsurv federation invite "$federation" "$site" --out "/exchange/$site.invite"
    done
}

# The site's name, then further options of init.
join_and_approve() {
    [ -e "/exchange/$1.request" ] || fedsurv-site init home --out "/exchange/$1.request" --name "$@"
    wait_for "/exchange/$1.invite"
    fedsurv-site join home "/exchange/$1.invite"
    wait_for /exchange/study.toml
    fedsurv-site approve home $study /data/patients.csv --yes
}

study="/exchange/study.toml --set method.name=$METHOD"
finished="/exchange/$METHOD.finished"
