"""Which library undoes each of DICOM's compressions.

Left to itself, pydicom prefers GDCM, which ends the whole process on some damaged files. Its other decoder of lossless
and 12-bit JPEG is under the GPL. So this module is itself a plugin, which hands those to imagecodecs.
"""

import functools
import importlib
import threading
from typing import Any, NamedTuple

from fl_core.data.images.formats.image import UnreadableImageError
from fl_core.data.listing import Cause

_OURS = "shieldwall"
_UNKNOWN = Cause("its DICOM transfer syntax is a video's, or a private one", "Export it without compression.")


class _Codec(NamedTuple):
    plugin: str
    slowness: int
    module: str = "pydicom.pixels"


_UNCOMPRESSED = _Codec("", 1)
_JPEG = _Codec(_OURS, 2, "imagecodecs")
_JPEG_LS = _Codec("pyjpegls", 8, "jpeg_ls")
_JPEG_2000 = _Codec("pylibjpeg", 32, "openjpeg")
# By the end of the transfer syntax's UID.
_UID = "1.2.840.10008.1.2"
_CODECS = {
    "": _UNCOMPRESSED,
    ".1": _UNCOMPRESSED,
    ".1.99": _UNCOMPRESSED,
    ".2": _UNCOMPRESSED,
    ".4.50": _Codec("pillow", 1),
    ".4.51": _JPEG,
    ".4.57": _JPEG,
    ".4.70": _JPEG,
    ".4.80": _JPEG_LS,
    ".4.81": _JPEG_LS,
    ".4.90": _JPEG_2000,
    ".4.91": _JPEG_2000,
    ".4.201": _JPEG_2000,
    ".4.202": _JPEG_2000,
    ".4.203": _JPEG_2000,
    ".5": _Codec("pydicom", 8),
}
_REGISTERING = threading.Lock()


def slowness_of(syntax: str) -> int:
    """Raises ImportError if its library is absent, which would otherwise pass for a damaged file."""
    codec = _codec(syntax)
    importlib.import_module(codec.module)
    return codec.slowness


def plugin_for(syntax: str) -> str:
    plugin = _codec(syntax).plugin
    if plugin == _OURS:
        with _REGISTERING:
            _register(syntax)
    return plugin


def _codec(syntax: str) -> _Codec:
    if (codec := _CODECS.get(syntax.removeprefix(_UID))) is None:
        raise UnreadableImageError(_UNKNOWN)
    return codec


@functools.cache
def _register(syntax: str) -> None:
    from pydicom.pixels import get_decoder

    get_decoder(syntax).add_plugin(_OURS, (__name__, decode_frame.__name__))


def is_available(syntax: str) -> bool:
    """pydicom asks this of a plugin."""
    return _codec(syntax).plugin == _OURS


def decode_frame(compressed: bytes, runner: Any) -> bytes:
    """The samples as they were stored. pydicom then corrects their sign and their colours."""
    import imagecodecs

    # With the same colour space in and out, none is converted.
    space = "RGB" if runner.samples_per_pixel == 3 else None
    samples = imagecodecs.jpeg8_decode(compressed, colorspace=space, outcolorspace=space)
    runner.set_option("planar_configuration", 0)
    return samples.astype(f"<u{runner.bits_allocated // 8}").tobytes()
