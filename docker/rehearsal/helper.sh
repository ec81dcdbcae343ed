. /rehearsal/common.sh

if [ ! -e /exchange/study.toml ]; then
    fedsurv demo-data /tmp/demo
    cp -r /tmp/demo/site-* /demo
    cp /tmp/demo/study.toml /exchange/study.new
    mv /exchange/study.new /exchange/study.toml
fi
wait_for "$finished"
out=$(mktemp -d "/results/$METHOD-XXXX")
cp -r "$METHOD/." "$out"
chown -R --reference=/results "$out"
echo "Report: ${out#/}/report.html"
