"""`builtin:NAME`. The digits ship with scikit-learn; torchvision downloads the rest, once, and we read its files."""

import contextlib
import os
import sys
from pathlib import Path

import numpy as np
from filelock import FileLock

from fl_core.base.errors import InputError, ShieldwallError, missing_extra
from fl_core.data.dataset import Dataset, Parts

# For each name: torchvision's class, the folder that it fills, and the arguments of each call that takes.
_DOWNLOADS: dict[str, tuple[str, str, list[dict[str, str]]]] = {
    "mnist": ("MNIST", "MNIST/raw", [{}]),
    "fashion-mnist": ("FashionMNIST", "FashionMNIST/raw", [{}]),
    "emnist": ("EMNIST", "EMNIST/raw", [{"split": "balanced"}]),
    "cifar10": ("CIFAR10", "cifar-10-batches-py", [{}]),
    "cifar100": ("CIFAR100", "cifar-100-python", [{}]),
    "svhn": ("SVHN", "", [{"split": "train"}, {"split": "test"}]),
    "stl10": ("STL10", "stl10_binary", [{}]),
}
_SPELLINGS = {name.replace("-", ""): name for name in _DOWNLOADS} | {"emnistbalanced": "emnist"}


def digits() -> Parts:
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    loaded = load_digits()
    whole = Dataset.from_arrays(loaded.images / 16, loaded.target, source="digits")
    train, test = train_test_split(np.arange(len(whole)), test_size=0.2, stratify=whole.y, random_state=0)
    return Parts(whole.take(train), whole.take(test))


def downloaded(typed: str) -> Path:
    """The folder of the data set's native files."""
    if (name := _SPELLINGS.get(typed.replace("-", "").replace("_", ""))) is None:
        raise InputError(f"builtin:{typed} is unknown. Use digits, {', '.join(_DOWNLOADS)}, or give a path.")
    kind, folder, calls = _DOWNLOADS[name]
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shieldwall" / name
    if not (root / "complete").exists():
        try:
            from torchvision import datasets
        except ImportError:
            raise missing_extra(f"builtin:{name}", "datasets") from None
        root.mkdir(parents=True, exist_ok=True)
        try:
            # A sweep's workers all ask at once. And torchvision prints, where only results belong.
            with FileLock(root / "lock"), contextlib.redirect_stdout(sys.stderr):
                for arguments in calls:
                    getattr(datasets, kind)(str(root), download=True, **arguments)
        except (OSError, RuntimeError) as error:
            raise ShieldwallError(
                f"Cannot download {name}: {error}\nFetch its files elsewhere, and give their folder."
            ) from None
        (root / "complete").touch()
    return root / folder
