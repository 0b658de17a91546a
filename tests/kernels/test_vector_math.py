"""The generated functions, over the whole range of each type."""

import numpy as np
import pytest
from scipy import special

from conv_cases import each_unit
from daphne_kernels.fusion import Formula, Step, fuse
from daphne_kernels.reference.features.activations import gelu
from daphne_kernels.simd import units

ORACLES = {"exp": np.exp, "ln": np.log, "tanh": np.tanh, "erf": special.erf, "erfc": special.erfc}


def samples(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    anything = np.frombuffer(rng.bytes(1 << 16), dtype)
    corners = [0, -0.0, 1, np.inf, -np.inf, np.nan, info.max, info.min, info.smallest_subnormal]
    near = [rng.uniform(-size, size, 8000) for size in (0.6, 2, 11, 30, 110, 750)]
    return np.concatenate([anything[np.isfinite(anything)], corners, *near], dtype=dtype)[None]


@pytest.mark.parametrize(
    ("unit", "dtype"),
    [*((unit, np.float32) for unit in units.runnable()), (units.runnable()[0], np.float64)],
)
@pytest.mark.parametrize("name", ORACLES)
def test_accuracy(name, dtype, unit, monkeypatch):
    monkeypatch.setattr(units, "host", lambda: unit)
    x = abs(samples(dtype)) if name == "ln" else samples(dtype)
    found = fuse(Formula((Step("operand", x.dtype, (0,)), Step(name, x.dtype, (0,))), x.shape), x)
    with np.errstate(all="ignore"):
        exact = ORACLES[name](x.astype(np.float64 if "erf" in name else np.longdouble))
        wanted = exact.astype(dtype)
        finite = np.isfinite(wanted)
        np.testing.assert_array_equal(found[~finite], wanted[~finite])
        errors = abs(found - exact) / np.spacing(abs(wanted))
    most = {"erf": 8, "erfc": 16 + 2 * np.clip(x, 0, 30) ** 2}.get(name, 3)
    # SciPy gives 0 for a subnormal erfc.
    is_known = finite & ((exact != 0) | (name != "erfc") | (abs(found) > 1e-307))
    assert (errors <= most)[is_known].all()
    assert (np.signbit(found) == np.signbit(wanted))[finite].all()


@each_unit
def test_gelu_in_f32_keeps_its_digits_far_below_zero(unit, monkeypatch):
    monkeypatch.setattr(units, "host", lambda: unit)
    x = samples(np.float32)
    found = gelu(x, hint="generated")
    with np.errstate(all="ignore"):
        exact = np.float64(x) * special.ndtr(np.float64(x))
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(found[~finite], exact[~finite])
    allowed = np.where(x < -9, 2e-3, 1e-6 * (1 + np.clip(x, -9, 0) ** 2)) * abs(exact) + 2e-37
    assert (abs(found[finite] - exact[finite]) <= allowed[finite]).all()
    assert (np.signbit(found) == np.signbit(x))[finite].all()
