#!/bin/sh
# install_tool.sh v1
# Installs this checkout into vnncomp/.venv. PYTHON names the interpreter to use, 3.11 or later.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
if [ "${1-}" != v1 ]; then
    echo "usage: $0 v1" >&2
    exit 2
fi
"${PYTHON:-python3}" -m venv "$here/.venv"
"$here/.venv/bin/python" -m pip install "$here/.."
# The first query compiles the kernels, and caches them for all later ones.
"$here/.venv/bin/milpverify" verify "$here/../examples/digits.onnx" "$here/../examples/digits.vnnlib" >/dev/null
