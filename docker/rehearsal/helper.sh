. /rehearsal/common.sh

hand_out_data
wait_for "$finished"
carry_out "$METHOD"
