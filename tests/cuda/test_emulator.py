"""The emulator notices bugs planted in the real source, and launches that CuPy would let pass."""

import numpy as np
import pytest

from conv_cases import shape
from cuda import emulator
from cuda.kernel_cases import ON_GPU, check
from daphne_kernels.cuda import launch, tiling
from daphne_kernels.reference.convolution import conv2d

pytestmark = pytest.mark.skipif(not emulator.AVAILABLE, reason="needs g++")


def convolve():
    geometry = shape(3, 7, (5, 3, 1, 1), (6, 3, 1, 1))
    normal = np.random.default_rng(0).standard_normal
    images, filters = normal((2, 90), np.float32), normal((7, 27), np.float32)
    check(conv2d, images, filters, None, geometry, hint="direct")


@pytest.mark.skipif(ON_GPU, reason="a planted bug must not reach a GPU")
@pytest.mark.parametrize(
    ("right", "wrong", "symptom"),
    [
        pytest.param("left + row(i)", "left + row(i) / 8 * 4", None, id="wrong index"),
        pytest.param("line(i) < lines ?", "lines ?", "outside an array", id="dropped guard"),
        pytest.param("taps[buffer][team", "taps[buffer + 1][team", "bad index", id="shared index"),
        pytest.param(
            "^ 1);\n            __syncthreads();", "^ 1);", "order of|outside", id="dropped barrier"
        ),
        pytest.param(
            "unsigned word;",
            "if (thread > 99) return; unsigned word;",
            "same barriers",
            id="early exit",
        ),
    ],
)
def test_a_planted_bug_is_noticed(right, wrong, symptom, monkeypatch):
    monkeypatch.setattr(tiling, "choose", lambda *_: (tiling.TILES[-1], 1))
    convolve()
    source = launch.source()
    assert source.count(right) == 1
    monkeypatch.setattr(launch, "source", lambda: source.replace(right, wrong))
    with pytest.raises(AssertionError, match=symptom) as caught:
        convolve()
    assert isinstance(caught.value, emulator.EmulationError) == bool(symptom)


SCALE = """
struct Pair { long long first, step; };
__global__ void scale(float* out, const float* in, long long count, Pair pair) {
    if (threadIdx.x < count) out[threadIdx.x] = 2 * in[pair.first + threadIdx.x * pair.step];
}
"""


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"extra": 1}, "takes 4 arguments, not 5"),
        ({"in": np.ones(4)}, r"argument 1 is f8\*, not f4\*"),
        ({"in": np.ones(8, np.float32)[::2]}, "not contiguous"),
        ({"in": np.float32(1)}, r"argument 1 is f4, not f4\*"),
        ({"count": np.int32(4)}, "argument 2 is i4, not i8"),
        ({"count": 4.0}, "argument 2 is f8, not i8"),
        ({"pair": launch.struct(0, 1, 2)}, "argument 3 is V24, not V16"),
        ({"pair": launch.struct(1, 1)}, "outside an array"),
        ({"pair": launch.struct(-1, 1)}, "outside an array"),
        ({"grid": (0,)}, "cannot have 0 blocks"),
        ({"grid": (2**31,)}, "cannot have 2147483648 blocks"),
        ({"block": (1025,)}, "cannot have 1025 threads"),
    ],
)
def test_a_bad_launch_is_refused(change, problem, tmp_path):
    (path := tmp_path / "scale.cu").write_text(SCALE)

    def run(launched):
        grid, block, *arguments = launched.values()
        emulator.RawModule(path=path).get_function("scale")(grid, block, arguments)

    out, cells = np.zeros(4, np.float32), np.arange(4, dtype=np.float32)
    good = {"grid": (1,), "block": (32,), "out": out, "in": cells, "count": 4}
    good["pair"] = launch.struct(0, 1)
    run(good)
    assert out.tolist() == [0, 2, 4, 6]
    with pytest.raises(emulator.EmulationError, match=problem):
        run(good | change)
