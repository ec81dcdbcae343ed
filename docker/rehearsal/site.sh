. /rehearsal/common.sh

[ ! -e "$finished" ] || exit 0
join_and_approve "$1"
exec fedsurv-site run home --once
