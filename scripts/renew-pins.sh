#!/usr/bin/env bash
# Rewrites constraints.txt with every package that fedsurv and its tests need, on any platform.
# Without arguments it keeps the pins that still fit. Give --upgrade, or --upgrade-package NAME, to renew them.
set -euo pipefail
cd "$(dirname "$0")/.."
make install
.venv/bin/uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-annotate \
    --custom-compile-command scripts/renew-pins.sh --output-file constraints.txt "$@" pyproject.toml
echo "Now run make test, and commit constraints.txt if it passes."
