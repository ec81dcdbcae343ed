#!/usr/bin/env bash
# Installs fedsurv as a user would, in a fresh environment outside the checkout, and runs the demo there.
# Usage: tests/install.sh wheel|git. The git URL gives the last commit. PYTHON picks the interpreter.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
place=$(mktemp -d)
trap 'rm -rf "$place"' EXIT
cd "$place"
unset PYTHONPATH
"${PYTHON:-python3}" -m venv environment

case "${1:-}" in
wheel)
    environment/bin/pip wheel --quiet --no-deps --wheel-dir dist "$checkout"
    source=$(echo dist/*.whl)
    ;;
git) source="git+file://$checkout" ;;
*)
    echo "usage: $0 wheel|git" >&2
    exit 2
    ;;
esac
environment/bin/pip install --quiet --constraint "$checkout/constraints.txt" "$source"
environment/bin/pip check
environment/bin/fedsurv-site --version
environment/bin/fedsurv demo
for method in syndsurv fedavg; do
    test -s "fedsurv-demo/$method/report.html"
done
echo "The demo ran from the $1 install, on $(environment/bin/python --version)."
