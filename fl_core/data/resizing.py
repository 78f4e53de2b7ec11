"""From a picture of any size to a model's input."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fl_core.base.arrays import Floats
from fl_core.job.framing import Framing


def frame(picture: Image.Image, framing: Framing) -> NDArray[Any]:
    """Channels, height and width: uint8, or uint16 for a picture in mode F."""
    channels, height, width = framing.shape
    small = picture.resize((width, height), Image.Resampling.BILINEAR, framing.box(*picture.size))
    if small.mode == "RGB" and channels == 3:
        return np.asarray(small).transpose(2, 0, 1)
    if small.mode == "F":
        grey = (np.asarray(small).clip(0, 1) * 65535).round().astype(np.uint16)
    else:
        grey = np.asarray(small.convert("L"))
    return np.broadcast_to(grey, framing.shape)


def frame_array(record: NDArray[Any], framing: Framing) -> NDArray[Any]:
    """The same for one record of an array, with 1 or 3 channels, as uint8 or as float32 in [0, 1]."""
    if record.dtype == np.uint8:
        return frame(Image.fromarray(record.transpose(1, 2, 0) if len(record) == 3 else record[0]), framing)
    if len(record) > framing.shape[0]:
        record = np.tensordot(np.array([0.299, 0.587, 0.114], np.float32), record, 1)[None]
    planes = [frame(Image.fromarray(plane), framing)[0] for plane in record]
    return np.broadcast_to(planes, framing.shape)


def windowed(values: NDArray[Any], window: tuple[float, float]) -> Floats:
    """In [0, 1]. A value that is not a number counts as the lowest."""
    low, high = window
    return np.nan_to_num((values.astype(np.float32) - np.float32(low)) / np.float32(high - low)).clip(0, 1)
