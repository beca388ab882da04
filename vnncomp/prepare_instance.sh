#!/bin/sh
# prepare_instance.sh v1 CATEGORY ONNX VNNLIB
# Nothing is converted or analysed in advance. A network that cannot be loaded fails here.
set -eu
PATH="$(cd "$(dirname "$0")" && pwd)/.venv/bin:$PATH"
if [ $# -ne 4 ] || [ "$1" != v1 ]; then
    echo "usage: $0 v1 CATEGORY ONNX VNNLIB" >&2
    exit 2
fi
. "$(dirname "$0")/network.sh"
read_network "$3"
exec milpverify inspect "$onnx"
