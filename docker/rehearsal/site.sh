. /rehearsal/common.sh

[ ! -e "$finished" ] || exit 0
[ -e "/exchange/$1.request" ] || fedsurv-site init home --name "$1" --out "/exchange/$1.request"
wait_for "/exchange/$1.invite"
fedsurv-site join home "/exchange/$1.invite"
wait_for /exchange/study.toml
fedsurv-site approve home $study /data/patients.csv --yes
exec fedsurv-site run home --once
