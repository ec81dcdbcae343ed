METHOD=adfed
. /rehearsal/common.sh

join_and_approve "$1" --address "$1:8443"
fedsurv-site peer home $study --out adfed --deadline 600
if [ "$1" = peer-1 ]; then
    cp -r adfed /exchange
    touch "$finished"
fi
