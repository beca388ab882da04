#!/bin/sh
# run_instance.sh v1 CATEGORY ONNX VNNLIB RESULT TIMEOUT
set -eu
PATH="$(cd "$(dirname "$0")" && pwd)/.venv/bin:$PATH"
if [ $# -ne 6 ] || [ "$1" != v1 ]; then
    echo "usage: $0 v1 CATEGORY ONNX VNNLIB RESULT TIMEOUT" >&2
    exit 2
fi
# An earlier instance's answer must not stand if this one is refused or stopped.
echo unknown >"$5"
. "$(dirname "$0")/network.sh"
read_network "$3"
if [ -n "$name" ]; then
    exec milpverify verify "$4" --network "$name=$onnx" --result-file "$5" --timeout "$6"
fi
exec milpverify verify "$onnx" "$4" --result-file "$5" --timeout "$6"
