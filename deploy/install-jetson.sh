#!/bin/sh
# Installs Shieldwall in a new environment that uses the torch which is there already.
# Usage: install-jetson.sh [FOLDER]. PYTHON names the interpreter that has NVIDIA's torch.
set -eu
target="${1:-/opt/shieldwall}"
python="${PYTHON:-python3}"
source="$(cd "$(dirname "$0")/.." && pwd)"

if ! "$python" -c "import torch"; then
    echo "Install NVIDIA's torch for this JetPack first. The one on PyPI cannot use the board's GPU." >&2
    exit 2
fi
"$python" -m venv --system-site-packages --without-pip "$target"

# With these held, pip fails where it would replace them.
"$python" -m pip list --format freeze | grep -iE '^(torch|torchvision)==' >"$target/kept.txt"
# timm would bring in a torchvision from PyPI, which does not match NVIDIA's torch.
if grep -qi '^torchvision==' "$target/kept.txt"; then
    source="${source}[models]"
else
    echo "There is no torchvision here, so timm/ and torchvision/ models will be refused." >&2
fi

install() {
    # NVIDIA's containers set PIP_CONSTRAINT to hold every package of theirs, protobuf included.
    PIP_CONSTRAINT="$target/kept.txt" "$target/bin/python" -m pip install --no-cache-dir "$source"
}
torch_takes_numpy() {
    "$target/bin/python" -c 'import numpy, torch; torch.from_numpy(numpy.ones(1)).numpy()'
}

# A torch that was built against NumPy 1 imports beside NumPy 2, and then fails on its first array.
if "$python" -c 'import numpy, sys; sys.exit(numpy.__version__ >= "2")' 2>/dev/null; then
    echo 'numpy<2' >>"$target/kept.txt"
fi
install
if ! torch_takes_numpy 2>/dev/null; then
    echo 'numpy<2' >>"$target/kept.txt"
    install
    if ! torch_takes_numpy; then
        echo "The torch of $python cannot use the NumPy in $target. Install NVIDIA's torch for this JetPack again." >&2
        exit 1
    fi
fi

where='import torch; print(torch.__file__)'
if [ "$("$target/bin/python" -c "$where")" != "$("$python" -c "$where")" ]; then
    echo "$target does not use the torch of $python. Give a PYTHON that is not in a virtual environment." >&2
    exit 1
fi
echo "Installed. Next: $target/bin/shieldwall client join INVITATION --client-dir DIR"
echo "Then:            $target/bin/shieldwall client policy --out /etc/shieldwall/policy.yaml"
