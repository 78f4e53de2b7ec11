"""What the readers of label files and of tables share."""

from pathlib import Path

import webencodings

from fl_core.base.errors import InputError

MAX_BYTES = 256 << 20
SEPARATORS = ",;\t|"
ROWS_ABOVE_THE_HEADER = 50


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB.")
    try:
        return webencodings.decode(path.read_bytes(), "utf-8", errors="strict")[0]
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
