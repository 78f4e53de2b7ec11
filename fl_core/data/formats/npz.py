"""NumPy archives of `x`, `y` and, optionally, `class_names` and `sensitive`."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from fl_core.base.errors import InputError
from fl_core.data.dataset import Dataset, Parts


def read_folder(files: dict[str, Path]) -> Parts | None:
    if "train.npz" not in files:
        return None
    parts = read_npz(files["train.npz"])
    return Parts(parts.train, read_npz(files["test.npz"]).train) if "test.npz" in files else parts


def read_npz(path: Path, *, labelled: bool = True) -> Parts:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = {name.lower(): archive[name] for name in archive.files}
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        fix = "Save names with .astype(str)." if "pickle" in str(error) else "Give an .npz file, or a folder."
        raise InputError(f"{path} cannot be read as .npz ({error}). {fix}") from None

    def part(suffix: str) -> Dataset | None:
        x, y, sensitive = (arrays.get(name + suffix) for name in ("x", "y", "sensitive"))
        if x is not None and not labelled:
            return Dataset.from_arrays(x, np.zeros(x.shape[:1]), source=str(path))
        if x is None or y is None:
            return None
        data = Dataset.from_arrays(x, y, arrays.get("class_names"), source=str(path))
        return data if sensitive is None else data.with_sensitive(sensitive, source=str(path))

    if (train := part("") or part("_train")) is None:
        needed = "arrays named x and y" if labelled else "an array named x"
        raise InputError(f"{path} holds {', '.join(arrays) or 'nothing'}; it needs {needed}.")
    if labelled and ("x_test" in arrays) != ("y_test" in arrays):
        raise InputError(f"{path} holds only one of x_test and y_test. Give both, or neither.")
    return Parts(train, part("_test"))
