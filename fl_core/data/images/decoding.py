"""From an image file to the picture that it shows."""

import hashlib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from fl_core.base.errors import InputError, printable

MAX_PIXELS = 110_000_000
# Pillow knows many more, and runs another program for some of them.
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF")

_TIFF_BITS, _TIFF_PHOTOMETRIC, _WHITE_IS_ZERO = 258, 262, 0
_GREY_MODES = ("1", "L", "LA")

# Pillow warns from a lower figure than our own limit, which is checked before anything is decoded.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadableImageError(InputError):
    """The message gives the cause, and never the file's name."""


def open_picture(path: Path) -> Image.Image:
    """Upright and opaque, in mode RGB or L, or in mode F from 0 to 1 where grey is finer than 8 bits."""
    with _opened(path) as image:
        tags = dict(getattr(image, "tag_v2", {}))
        ImageOps.exif_transpose(image, in_place=True)
        return _deep_grey(image, tags) if image.mode[0] in "IF" else _opaque(image)


def digest_and_pixels(path: Path) -> tuple[bytes, int]:
    """The hash of the file, and the size that its header gives. Nothing is decoded."""
    digest = hashlib.sha256()
    with _opened(path) as image, path.open("rb") as file:
        while piece := file.read(1 << 20):
            digest.update(piece)
        return digest.digest(), image.width * image.height


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = UnreadableImageError(f"it is over the limit of {MAX_PIXELS:,} pixels")
    try:
        with Image.open(path, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except UnreadableImageError:
        raise
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise UnreadableImageError("it is not a JPEG, PNG, TIFF, WebP, BMP or GIF image") from None
    except Exception as error:  # a damaged file can make a decoder fail in any way
        cause = getattr(error, "strerror", None) or f"it is damaged ({printable(str(error), 100)})"
        raise UnreadableImageError(cause) from None


def _opaque(image: Image.Image) -> Image.Image:
    """What is transparent is shown on white."""
    mode = "L" if image.mode in _GREY_MODES else "RGB"
    if not image.has_transparency_data:
        return image.convert(mode)
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert(mode)


def _deep_grey(image: Image.Image, tags: dict[int, Any]) -> Image.Image:
    """Scaled by the file's depth. Pillow's own conversion would clip it, nearly all to white."""
    values = np.asarray(image)
    top = 1 if image.mode == "F" else 4095 if tags.get(_TIFF_BITS) == (12,) else 65535
    if not 0 <= values.min() <= values.max() <= top:
        raise UnreadableImageError(f"its values are outside 0 to {top}; save it with 8 or 16 bits")
    if tags.get(_TIFF_PHOTOMETRIC) == _WHITE_IS_ZERO:
        values = top - values
    if "transparency" in image.info:
        values = np.where(values == image.info["transparency"], top, values)
    if top == 65535 and not (values % 257).any():  # an 8-bit picture, so it is rounded as its original is
        return Image.fromarray((values // 257).astype(np.uint8))
    return Image.fromarray(values.astype(np.float32) / top)
