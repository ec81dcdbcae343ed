METHOD=adfed
. /rehearsal/common.sh

hand_out_data
if [ ! -e /exchange/peer-3.invite ]; then
    federation=/tmp/federation
    fedsurv federation init $federation
    enrol_and_invite peer-1 peer-2 peer-3
fi
wait_for "$finished"
carry_out /exchange/adfed
