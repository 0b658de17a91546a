"""Random geometries, and interpreters with files imported."""

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np

import daphne_py as dp

SCRIPTS = Path(__file__).parents[2] / "scripts"


def importing(*files, **options):
    interpreter = dp.Interpreter(threads=1, **options)
    interpreter.run("".join(f'import "{Path(file).as_posix()}";' for file in files))
    return interpreter


def layers(*names):
    return importing(*(f"nn/layers/{name}.daph" for name in names))


def example(name, **args):
    """The variables and the output of a script in scripts/."""
    stdout = io.StringIO()
    return dp.run_file(SCRIPTS / name, args=args, stdout=stdout, threads=1), stdout.getvalue()


def relative_error(found, expected):
    assert np.shape(found) == np.shape(expected)
    return np.linalg.norm(np.subtract(found, expected)) / (np.linalg.norm(expected) or 1)


class Geometry(NamedTuple):
    """A convolution. Each pair is a height and a width."""

    images: int
    channels: int
    filters: int
    groups: int
    size: tuple
    window: tuple
    stride: tuple
    padding: tuple
    dilation: tuple
    out: tuple
    unused: tuple  # rows and columns of the padded image that come after the last window

    @classmethod
    def random(cls, seed, pooling=False, tight=False):
        """Never square. With `tight`, a deconvolution gives `size` back."""
        rng = np.random.default_rng(seed)
        while True:
            window, stride, out = rng.integers(1, [[5], [4], [5]], (3, 2))
            dilation = np.ones(2, int) if pooling else rng.integers(1, 3, 2)
            # As in PyTorch, a pool's padding is at most half its window.
            padding = rng.integers(0, window // 2 + 1 if pooling else 4, 2)
            unused = rng.integers(0, 1 if tight else stride, 2)
            size = (out - 1) * stride + (window - 1) * dilation + 1 + unused - 2 * padding
            if size.min() > 0 and size[0] != size[1]:
                break
        images, groups, channels, filters = rng.integers(1, 4, 4).tolist()
        pairs = (tuple(p.tolist()) for p in (size, window, stride, padding, dilation, out, unused))
        return cls(images, channels * groups, filters * groups, groups, *pairs)

    @property
    def sliding(self):
        return *self.window, *self.stride, *self.padding

    @property
    def options(self):
        return {"groups": self.groups, "dilationH": self.dilation[0], "dilationW": self.dilation[1]}

    @property
    def gradient_sizes(self):
        """The twelve sizes that the two convolution gradients take."""
        images = self.images, self.channels, *self.size
        filters = self.filters, self.channels // self.groups, *self.window
        return *self.stride, *self.padding, *images, *filters

    def operands(self, rng, dtype=np.float64):
        """The images, the filters and the output, as four-dimensional arrays."""
        shapes = (
            (self.images, self.channels, *self.size),
            (self.filters, self.channels // self.groups, *self.window),
            (self.images, self.filters, *self.out),
        )
        return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def flat(tensor):
    """As a script holds it."""
    return np.asarray(tensor).reshape(len(tensor), -1)
