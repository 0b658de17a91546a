"""Resize, and Upsample, which came before it."""

from typing import Any

import numpy as np

from daphne_py.onnx.graph import sizes as symbolic
from daphne_py.onnx.graph.tensor import Tensor, Unsupported, call, integers, unless
from daphne_py.onnx.operators.registry import operator

_CENTRED = "half_pixel", "pytorch_half_pixel", "half_pixel_symmetric"
_COORDINATES = (
    *_CENTRED,
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
    "tf_half_pixel_for_nn",
)
_ROUNDINGS = "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"
_MOST_REPEATS = 8  # up to here, `upsample2d` rounds no position across the border of a cell


def _given(x: Tensor | None) -> Any:
    """An empty tensor counts as left out."""
    if x is None or 0 in x.dims:
        return None
    return x if x.value is None else list(x.value.ravel())


@operator("Resize", "`upsample2d` or `resizing.resize`", "integers, unless the mode is nearest")
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Any = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    opset: int,
) -> Tensor:
    coordinates, policy = coordinate_transformation_mode, keep_aspect_ratio_policy
    if opset < 11:
        roi, scales, coordinates, nearest_mode = None, roi, "asymmetric", "by_scale"
    elif nearest_mode not in _ROUNDINGS:
        raise Unsupported(repr(nearest_mode))
    choices = _COORDINATES, ("nearest", "linear", "cubic"), ("stretch", "not_larger", "not_smaller")
    for chosen, known in zip((coordinates, mode, policy), choices, strict=True):
        if chosen not in known:
            raise Unsupported(repr(chosen))
    if mode != "nearest" and not x.is_float:
        raise Unsupported(f"integers and the mode {mode!r}")
    axes = [x.axis(axis) for axis in axes or range(x.rank)]
    factors = _given(scales)
    wanted = integers(sizes) if sizes and _given(sizes) else None
    if (factors is None) == (wanted is None):
        raise ValueError("it needs either scales or sizes")
    dims: list[Any] = list(x.dims)
    for at, axis in enumerate(axes):
        if wanted:
            dims[axis] = wanted[at] if policy == "stretch" else None
        else:
            dims[axis] = _scaled(x.dims[axis], factors[at]) if type(factors) is list else None
    is_whole = type(factors) is list and all(each % 1 == 0 for each in factors)
    if x.rank == 4 and x.is_float and tuple(dims[:2]) == x.dims[:2] and None not in dims:
        rule = nearest_mode if mode == "nearest" else "filtered" if antialias else mode
        if (wanted or is_whole) and (simple := _as_upsampling(x, dims, coordinates, rule)):
            return simple
    options = {
        "scales": factors,
        "sizes": wanted,
        "mode": unless(mode, "nearest"),
        "coordinates": unless(coordinates, "half_pixel"),
        "rounding": unless(nearest_mode, "round_prefer_floor") if mode == "nearest" else None,
        "aspect": unless(policy, "stretch"),
        "antialias": bool(antialias) or None,
        "excludeOutside": bool(exclude_outside) or None,
        "cubic": unless(cubic_coeff_a, -0.75),
        "roi": _given(roi) if coordinates == "tf_crop_and_resize" else None,
        "outside": unless(extrapolation_value, 0.0),
    }
    return call(
        "resizing.resize",
        x.dtype,
        dims,
        x,
        tuple(axes),
        **{k: tuple(v) if type(v) is list else v for k, v in options.items()},
    )


def _scaled(size: symbolic.Dim, scale: Any) -> symbolic.Dim | None:
    if scale % 1 == 0:
        return size * int(scale)
    return int(np.float32(size) * scale) if isinstance(size, int) else None


def _as_upsampling(x: Tensor, dims: list[Any], coordinates: str, rule: str) -> Tensor | None:
    """The cases in which `upsample2d` picks the same cells, with the same weights."""
    repeats: list[Any] = list(map(symbolic.exact_quotient, dims[2:], x.dims[2:]))
    is_repeated = all(isinstance(each, int) and 1 <= each <= _MOST_REPEATS for each in repeats)
    by: dict[str, Any] = {"scale": repeats} if is_repeated else {"size": dims[2:]}
    if rule == "linear":
        # PyTorch's variant differs only for a result of size 1.
        is_large = is_repeated or all(isinstance(size, int) and size > 1 for size in dims[2:])
        if coordinates in ("half_pixel", "align_corners") or (coordinates in _CENTRED and is_large):
            corners = coordinates == "align_corners" or None
            return call("upsample2d", x.dtype, dims, x, **by, mode="bilinear", alignCorners=corners)
    is_floored = coordinates == "asymmetric" and rule in ("floor", "by_scale")
    if is_repeated and (is_floored or (coordinates in _CENTRED and rule.startswith("round"))):
        return call("upsample2d", x.dtype, dims, x, **by)
    return None


@operator("Upsample", "as Resize")
def upsample(x: Tensor, scales: Tensor, *, mode: str = "nearest") -> Tensor:
    return resize(x, scales, mode=mode, opset=10)
