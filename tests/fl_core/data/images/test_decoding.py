import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from torchvision.transforms import functional

from fl_core.data.images.formats.image import UnreadableImageError
from fl_core.data.images.formats.pictures import open_picture
from fl_core.data.resizing import frame
from fl_core.data.streamed import scaled
from fl_core.job.framing import Framing

# Blocks of 8 pixels, which JPEG keeps. No turn or mirror image of it is like it.
PICTURE = np.random.default_rng(0).integers(256, size=(2, 3, 3), dtype=np.uint8).repeat(8, 0).repeat(8, 1)
GREY = PICTURE[..., 0]


def read(path, channels=3):
    return 255 * scaled(frame(open_picture(path), Framing((channels, 16, 24)))).transpose(1, 2, 0)


@pytest.mark.parametrize(
    ("name", "mode", "options", "tolerance"),
    [
        ("a.png", "RGB", {}, 0),
        ("a.png", "RGBA", {}, 0),
        ("a.png", "P", {}, 0),
        ("a.tif", "RGB", {"compression": "tiff_lzw"}, 0),
        ("a.tif", "CMYK", {}, 0),
        ("a.webp", "RGB", {"lossless": True}, 0),
        ("a.bmp", "RGB", {}, 0),
        ("a.jpg", "RGB", {"quality": 100, "subsampling": 0}, 3),
        ("a.jpg", "CMYK", {"quality": 100}, 3),
    ],
)
def test_each_format_and_mode_gives_the_picture(tmp_path, name, mode, options, tolerance):
    Image.fromarray(PICTURE).convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / name, **options)
    np.testing.assert_allclose(read(tmp_path / name), PICTURE, atol=tolerance + 1e-3)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("offset", [0, 100])
def test_16_bit_grey_is_scaled_and_not_clipped(tmp_path, suffix, offset):
    deep = GREY.clip(max=250).astype(np.uint16) * 257 + offset
    Image.fromarray(deep).save(path := tmp_path / f"a.{suffix}")
    np.testing.assert_allclose(read(path, 1)[..., 0], deep / 257, atol=0.01)


# How a camera would have stored the picture, for each value of EXIF's orientation.
STORED = {
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a, 1),
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


@pytest.mark.field_report("torchvision 7977")
@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_rotation_is_undone(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(STORED[orientation](PICTURE).copy()).save(
        path := tmp_path / f"a.{suffix}", exif=exif, lossless=True
    )
    np.testing.assert_allclose(read(path), PICTURE, atol=1e-3)


def test_what_is_transparent_is_white_whatever_is_hidden_under_it(tmp_path):
    Image.fromarray(np.dstack([PICTURE, np.zeros_like(GREY)])).save(tmp_path / "a.png")
    assert read(tmp_path / "a.png").min() == 255


def test_resizing_and_cropping_agree_with_torchvision():
    smooth = Image.fromarray(PICTURE).resize((120, 80), Image.Resampling.BICUBIC)
    theirs = functional.center_crop(functional.resize(smooth, 40), 32)
    ours = frame(smooth, Framing((3, 32, 32), 40)).transpose(1, 2, 0)
    assert np.abs(ours - np.asarray(theirs, int)).max() <= 1


@pytest.mark.parametrize("side", [10_600, 60_000])
def test_an_image_over_the_limit_is_refused_from_its_header(tmp_path, side):
    Image.new("L", (1, 1)).save(path := tmp_path / "a.png")
    content = bytearray(path.read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    path.write_bytes(content)
    with pytest.raises(UnreadableImageError, match="over the limit of 110,000,000 pixels"):
        open_picture(path)


@pytest.mark.parametrize(("kept", "words"), [(0, "not a JPEG"), (700, "damaged")])
def test_a_file_that_is_cut_short_is_refused_without_its_name(tmp_path, kept, words):
    Image.effect_noise((64, 64), 50).save(path := tmp_path / "patient.jpg")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(UnreadableImageError, match=words) as refused:
        open_picture(path)
    assert "patient" not in str(refused.value)
