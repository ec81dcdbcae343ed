. /rehearsal/common.sh

federation=federation
[ -e $federation ] || fedsurv federation init $federation --address coordinator:8443
enrol_and_invite site-1 site-2 site-3
wait_for /exchange/study.toml
fedsurv run $federation $study --out "$METHOD" --resume --deadline 600
touch "$finished"
