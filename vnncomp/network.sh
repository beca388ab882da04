# Sourced by the other scripts. The competition gives ONNX as a path, or as [('NAME', 'PATH')].

# Set `onnx` to the path, and `name` to the name or to nothing.
read_network() {
    name='' onnx=$1
    case $1 in
    \[*\]) ;;
    *) return ;;
    esac
    quoted="('[^']*'|\"[^\"]*\")"
    listed="^\\[ *[[(] *$quoted *, *$quoted *[])] *,? *]\$"
    name=$(printf '%s\n' "$1" | sed -nE "s/$listed/\\1/p" | sed 's/^.//; s/.$//')
    onnx=$(printf '%s\n' "$1" | sed -nE "s/$listed/\\2/p" | sed 's/^.//; s/.$//')
    if [ -z "$onnx" ]; then
        printf '%s\n' "$0: expected one network, as a path or as [('NAME', 'FILE')], not $1" >&2
        exit 2
    fi
}
