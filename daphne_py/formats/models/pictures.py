"""A picture file as a network's input."""

import io
import struct
import sys
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile, ImageOps, TiffImagePlugin, TiffTags, UnidentifiedImageError

from daphne_kernels.registry import Array
from daphne_kernels.system import memory
from daphne_py.formats.library_warnings import caught_warnings
from daphne_py.formats.problems import Warn, malformed

# Pillow's own conversion to RGB would clip these at 255. Each has the value that means white.
_DEEP_GREY = {"I;16": 65535, "I;16L": 65535, "I;16B": 65535, "I;16N": 65535, "I": 65535, "F": 1}
_BIG_ENDIAN = {"I;16BS": "i2", "I;32BS": "i4", "F;32BF": "f4"}  # Pillow's raw modes
_WHITE_IS_ZERO, _BLACK_IS_ZERO = 0, 1


def read(path: Path, height: int, width: int, warn: Warn) -> Array:
    """3 x height x width in f32: red, green and blue, from 0 to 1."""
    # Pillow warns of damaged metadata and of large pictures, and can read both.
    with path.open("rb") as file, caught_warnings():
        try:
            negative = _deep_tiff_as_negative(file)
            with Image.open(negative or file) as picture:
                memory.require(16 * picture.width * picture.height, "the picture")
                white, swapped = _white(picture), _swapped_type(picture)
                upright = ImageOps.exif_transpose(picture)
                if swapped:
                    upright = Image.fromarray(
                        np.asarray(upright, swapped).byteswap().astype(np.float32)
                    )
                if white:
                    return _grey_planes(_grey(upright, white, bool(negative), warn), height, width)
                return _colour_planes(upright, height, width)
        except UnidentifiedImageError:
            file.seek(0)
            if file.read(4) in TiffImagePlugin.PREFIXES:
                problem = "it is a damaged TIFF file, or Pillow cannot decode its kind of pixel"
                raise malformed(problem, "save it with 8 or 16 bits for each sample") from None
            raise malformed("it is not a picture in a known format") from None
        except Image.DecompressionBombError as error:
            raise malformed(str(error)) from None
        except MemoryError:
            raise
        except Exception as error:  # each of Pillow's decoders fails in its own way
            raise malformed(f"the picture cannot be decoded ({error})") from None


def _deep_tiff_as_negative(file: BinaryIO) -> BinaryIO | None:
    """A TIFF of more than 8 bits in which 0 is white, relabelled to say that 0 is black.

    Pillow inverts such files only up to 8 bits. Deeper ones it refuses, or leaves as negatives.
    """
    header = file.read(16)
    if header[:4] not in TiffImagePlugin.PREFIXES:
        return None
    is_big = b"+" in header[2:4]  # BigTIFF, which counts in 64 bits
    tags = TiffImagePlugin.ImageFileDirectory_v2(header if is_big else header[:8])
    file.seek(first := tags.next)
    tags.load(file)
    tag = TiffImagePlugin.PHOTOMETRIC_INTERPRETATION
    if tags.get(tag) != _WHITE_IS_ZERO or max(tags.get(TiffImagePlugin.BITSPERSAMPLE, [1])) <= 8:
        return None
    order = "<" if header.startswith(b"II") else ">"
    entry = struct.Struct(order + ("HHQH6x" if is_big else "HHIH2x"))  # tag, type, count, value
    memory.require(2 * file.seek(0, io.SEEK_END), "the picture")
    file.seek(0)
    content = io.BytesIO(file.read())
    content.seek(first + (8 if is_big else 2))
    while entry.unpack(content.read(entry.size))[0] != tag:
        pass
    content.seek(-entry.size, io.SEEK_CUR)
    content.write(entry.pack(tag, TiffTags.SHORT, 1, _BLACK_IS_ZERO))
    return content


def _white(picture: Image.Image) -> int | None:
    """Only for grey of more than 8 bits."""
    if isinstance(picture, TiffImagePlugin.TiffImageFile) and picture.mode.startswith("I;16"):
        bits: int = picture.tag_v2[TiffImagePlugin.BITSPERSAMPLE][0]
        return (1 << bits) - 1  # Pillow widens 12 bits to 16 without scaling them
    return _DEEP_GREY.get(picture.mode)


def _swapped_type(picture: ImageFile.ImageFile) -> str | None:
    """libtiff decompresses into this machine's byte order, and Pillow swaps some types again."""
    for decoder, _, _, arguments in picture.tile:
        if decoder == "libtiff" and isinstance(arguments, tuple) and sys.byteorder == "little":
            return _BIG_ENDIAN.get(arguments[0])
    return None


def _grey(picture: Image.Image, white: int, is_negative: bool, warn: Warn) -> Array:
    values = np.asarray(picture, np.float32)
    grey = (white - values if is_negative else values) / white
    if outside := np.count_nonzero(~((grey >= 0) & (grey <= 1))):
        message = f"{outside} of its {grey.size} pixels are not from 0 to {white}, and are clipped"
        warn(message, "scale the picture to that range, or save its values as a matrix")
    if (clear := picture.info.get("transparency")) is not None:
        grey[values == clear] = 1
    return np.nan_to_num(grey).clip(0, 1)


def _grey_planes(grey: Array, height: int, width: int) -> Array:
    fitted = _fitted(Image.fromarray(grey), height, width)
    return np.stack([fitted.clip(0, 1)] * 3)  # bicubic scaling overshoots at edges


def _colour_planes(picture: Image.Image, height: int, width: int) -> Array:
    if picture.has_transparency_data:
        paper = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(paper, picture.convert("RGBA"))
    planes: Array = _fitted(picture.convert("RGB"), height, width).transpose(2, 0, 1) / 255
    return planes


def _fitted(picture: Image.Image, height: int, width: int) -> Array:
    return np.asarray(ImageOps.fit(picture, (width, height), Image.Resampling.BICUBIC), np.float32)
