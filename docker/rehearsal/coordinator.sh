. /rehearsal/common.sh

[ -e federation ] || fedsurv federation init federation --address coordinator:8443
for site in site-1 site-2 site-3; do
    wait_for "/exchange/$site.request"
    fedsurv federation enrol federation "/exchange/$site.request"
done
for site in site-1 site-2 site-3; do
    [ -e "/exchange/$site.invite" ] || fedsurv federation invite federation "$site" --out "/exchange/$site.invite"
done
wait_for /exchange/study.toml
fedsurv run federation $study --out "$METHOD" --resume --deadline 600
touch "$finished"
