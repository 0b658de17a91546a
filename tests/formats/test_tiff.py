"""Grey TIFF files, built byte by byte since Pillow cannot write most of them."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest

import daphne_py as dp


def tiff(samples, bits, white_is_zero, order="<", deflate=False, big=False):
    """One row of pixels."""
    is_float = isinstance(samples[0], float)
    if bits % 8:
        packed = "".join(f"{sample:0{bits}b}" for sample in samples)
        data = np.packbits([*map(int, packed)]).tobytes()
    else:
        data = np.array(samples, f"{order}{'f' if is_float else 'u'}{bits // 8}").tobytes()
    data = zlib.compress(data) if deflate else data
    tags = {256: len(samples), 257: 1, 258: bits, 259: 8 if deflate else 1}
    tags |= {262: int(not white_is_zero), 273: 16, 279: len(data), 339: 3 if is_float else 1}
    header = (
        struct.pack(order + "HHHQ", 43, 8, 0, 64) if big else struct.pack(order + "HI8x", 42, 64)
    )
    entry = order + ("HHQH6x" if big else "HHIH2x")
    directory = struct.pack(order + ("Q" if big else "H"), len(tags))
    directory += b"".join(struct.pack(entry, tag, 3, 1, value) for tag, value in tags.items())
    return (b"II" if order == "<" else b"MM") + header + data.ljust(48) + directory + bytes(8)


def seen(content):
    Path("x.tif").write_bytes(content)
    return dp.Interpreter().eval('readImage("x.tif", 1, 3)')[0, :3]


@pytest.mark.parametrize("white_is_zero", [False, True])
@pytest.mark.parametrize(
    ("bits", "white", "options"),
    [
        *((bits, 2**bits - 1, {}) for bits in (1, 2, 4, 8, 12, 16)),
        *((bits, 2**bits - 1, {"deflate": True}) for bits in (8, 12, 16)),
        (16, 65535, {"order": ">"}),
        (16, 65535, {"order": ">", "deflate": True}),
        (16, 65535, {"big": True}),
        (32, 65535, {}),
        (32, 1.0, {}),
        (32, 1.0, {"order": ">"}),
        (32, 1.0, {"order": ">", "deflate": True}),
    ],
    ids=str,
)
def test_every_depth(bits, white, options, white_is_zero):
    samples = [0 * white, white, type(white)(white / 3)]
    grey = np.array(samples) / white
    found = seen(tiff(samples, bits, white_is_zero, **options))
    np.testing.assert_allclose(found, 1 - grey if white_is_zero else grey, atol=1e-7)


def test_a_depth_that_pillow_lacks():
    with pytest.raises(dp.DaphneError, match="its kind of pixel"):
        seen(tiff([0, 1, 2], 10, white_is_zero=True))
