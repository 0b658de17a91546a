"""A picture file as a network's input."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from daphne_kernels import memory
from daphne_kernels.registry import Array
from daphne_py.formats.library_warnings import caught_warnings
from daphne_py.formats.problems import Warn, malformed

# Pillow's own conversion to RGB would clip these at 255. Each has the value that means white.
_DEEP_GREY = {"I;16": 65535, "I;16L": 65535, "I;16B": 65535, "I;16N": 65535, "I": 65535, "F": 1}


def read(path: Path, height: int, width: int, warn: Warn) -> Array:
    """3 x height x width in f32: red, green and blue, from 0 to 1."""
    # Pillow warns of damaged metadata and of large pictures, and can read both.
    with path.open("rb") as file, caught_warnings():
        try:
            with Image.open(file) as picture:
                memory.require(16 * picture.width * picture.height, "the picture")
                return _planes(ImageOps.exif_transpose(picture), height, width, warn)
        except UnidentifiedImageError:
            raise malformed("it is not a picture in a known format") from None
        except Image.DecompressionBombError as error:
            raise malformed(str(error)) from None
        except MemoryError:
            raise
        except Exception as error:  # each of Pillow's decoders fails in its own way
            raise malformed(f"the picture cannot be decoded ({error})") from None


def _planes(picture: Image.Image, height: int, width: int, warn: Warn) -> Array:
    if white := _DEEP_GREY.get(picture.mode):
        grey = np.asarray(picture, np.float32) / white
        if outside := np.count_nonzero(~((grey >= 0) & (grey <= 1))):
            message = (
                f"{outside} of its {grey.size} pixels are not from 0 to {white}, and are clipped"
            )
            warn(message, "scale the picture to that range, or save its values as a matrix")
        if (clear := picture.info.get("transparency")) is not None:
            grey[np.asarray(picture) == clear] = 1
        fitted = _fitted(Image.fromarray(np.nan_to_num(grey).clip(0, 1)), height, width)
        return np.stack([fitted.clip(0, 1)] * 3)  # bicubic scaling overshoots at edges
    if picture.has_transparency_data:
        paper = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(paper, picture.convert("RGBA"))
    planes: Array = _fitted(picture.convert("RGB"), height, width).transpose(2, 0, 1) / 255
    return planes


def _fitted(picture: Image.Image, height: int, width: int) -> Array:
    return np.asarray(ImageOps.fit(picture, (width, height), Image.Resampling.BICUBIC), np.float32)
