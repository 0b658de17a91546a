"""Convolution and pooling."""

from collections.abc import Sequence
from typing import Any

from daphne_py.onnx.graph import sizes
from daphne_py.onnx.graph.sizes import Dim
from daphne_py.onnx.graph.tensor import Tensor, Unsupported, are_fixed, call, unless
from daphne_py.onnx.operators.arithmetic import in_own_type
from daphne_py.onnx.operators.registry import operator

_VOLUMES = "three spatial dims or more"


class Windows:
    """The attributes that all these operators share, with a value for each spatial axis."""

    def __init__(
        self, x: Tensor, taps: Sequence[Dim], strides: Any, dilations: Any, pads: Any
    ) -> None:
        self.sizes = x.dims[2:]
        if (axes := len(self.sizes)) not in (1, 2):
            raise Unsupported(f"{axes} spatial dims")
        self.suffix = f"{axes}d"
        self.strides, self.dilations = strides or [1] * axes, dilations or [1] * axes
        self.pads: list[Any] = pads or [0] * 2 * axes
        if {len(taps), len(self.strides), len(self.dilations), len(self.pads) / 2} != {axes}:
            raise ValueError(f"its attributes do not fit {axes} spatial dims")
        if min(*self.strides, *self.dilations) < 1:
            raise ValueError("strides and dilations must be positive")
        self.reaches = [(n - 1) * step + 1 for n, step in zip(taps, self.dilations, strict=True)]

    def share(self, totals: Sequence[Dim], auto_pad: str) -> None:
        """Divides each axis's padding between its ends."""
        halves = [sizes.quotient(total, 2) for total in totals]
        rests = [total - half for total, half in zip(totals, halves, strict=True)]
        self.pads = halves + rests if auto_pad == "SAME_UPPER" else rests + halves

    def slide(self, auto_pad: str, ceil_mode: int = 0) -> list[Dim | None]:
        """Settles the padding, and gives the sizes of the result."""
        axes = list(zip(self.sizes, self.strides, self.reaches, strict=True))
        if _is_same(auto_pad):
            beyond = [
                reach - size + (sizes.quotient(size + stride - 1, stride) - 1) * stride
                for size, stride, reach in axes
            ]
            self.share([sizes.larger(each, 0) for each in beyond], auto_pad)
        elif auto_pad == "VALID":
            self.pads = [0] * len(self.pads)
        outs: list[Dim | None] = []
        for (size, stride, reach), before, after in zip(axes, *self.ends, strict=True):
            room = size + before + after - reach
            if isinstance(room, int) and isinstance(last := size + before, int):
                out = (room + ceil_mode * (stride - 1)) // stride + 1
                outs.append(out - bool(ceil_mode and (out - 1) * stride >= last))
                if out < 1:
                    raise ValueError("its window is larger than its input")
            else:
                outs.append(size if stride == 1 and room + 1 == size else None)
        return outs

    @property
    def ends(self) -> tuple[list[Dim], list[Dim]]:
        return self.pads[: len(self.sizes)], self.pads[len(self.sizes) :]

    def options(self, usual_stride: Any = 1) -> dict[str, Any]:
        before, after = self.ends
        return {
            "stride": unless(_short(self.strides), usual_stride),
            "pad": unless(_short(before) if before == after else self.pads, 0),
            "dilation": unless(_short(self.dilations), 1),
        }


def _short(values: Sequence[Dim]) -> Any:
    return values[0] if len(set(values)) == 1 else list(values)


def _is_same(auto_pad: str) -> bool:
    if auto_pad not in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise ValueError(f"`auto_pad` is {auto_pad!r}")
    return auto_pad.startswith("SAME")


@operator("Conv", "`conv2d` or `conv1d`", _VOLUMES)
def convolution(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Tensor:
    windows = Windows(x, kernel_shape or w.dims[2:], strides, dilations, pads)
    dims = x.dims[0], w.dims[0], *windows.slide(auto_pad)
    options = windows.options() | {"groups": unless(group, 1)}
    return call(f"conv{windows.suffix}", x.dtype, dims, x, w, bias, **options)


@operator("ConvTranspose", "`conv2d_transpose` or `conv1d_transpose`", _VOLUMES)
def deconvolution(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    output_padding: Any = None,
    output_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Tensor:
    windows = Windows(x, kernel_shape or w.dims[2:], strides, dilations, pads)
    extras = output_padding or [0] * len(windows.sizes)
    axes = list(zip(windows.sizes, windows.strides, windows.reaches, extras, strict=True))
    full = [(size - 1) * stride + reach + extra for size, stride, reach, extra in axes]
    if _is_same(auto_pad) or output_shape:
        wanted = (output_shape or [size * stride for size, stride, *_ in axes])[-len(axes) :]
        totals = [whole - size for whole, size in zip(full, wanted, strict=True)]
        if not output_shape and not all(map(sizes.never_negative, totals)):
            raise Unsupported("`auto_pad` and a stride beyond its window")
        windows.share([sizes.larger(total, 0) for total in totals], auto_pad)
        extras = [e + sizes.larger(-total, 0) for e, total in zip(extras, totals, strict=True)]
    else:
        windows.pads = [0] * 2 * len(axes) if auto_pad == "VALID" else windows.pads
        wanted = [whole - a - b for whole, a, b in zip(full, *windows.ends, strict=True)]
    limits = map(max, windows.strides, windows.dilations)
    if are_fixed(extras) and any(e >= limit for e, limit in zip(extras, limits, strict=True)):
        raise Unsupported("a result that is a whole stride larger than its input gives")
    options = {"groups": unless(group, 1), "outputPadding": unless(_short(extras), 0)}
    op, dims = f"conv{windows.suffix}_transpose", (x.dims[0], w.dims[1] * group, *wanted)
    return call(op, x.dtype, dims, x, w, bias, **windows.options(), **options)


def _pooling(name: str, op: str, refused: str) -> None:
    @operator(name, f"`{op}2d` or `{op}1d`", refused)
    def translate(
        x: Tensor,
        *,
        kernel_shape: list[int],
        auto_pad: str = "NOTSET",
        ceil_mode: int = 0,
        count_include_pad: int = 0,
        dilations: Any = None,
        pads: Any = None,
        storage_order: int = 0,
        strides: Any = None,
    ) -> Tensor:
        windows, size = Windows(x, kernel_shape, strides, dilations, pads), _short(kernel_shape)
        dims = *x.dims[:2], *windows.slide(auto_pad, int(bool(ceil_mode)))
        options = windows.options(size) | {"ceilMode": bool(ceil_mode) or None}
        if op == "avg_pool" and options["pad"] and not count_include_pad:
            options["countIncludePad"] = False
        return in_own_type(call(op + windows.suffix, x.dtype, dims, x, size, **options))


_pooling("MaxPool", "max_pool", f"{_VOLUMES}; the second output")
_pooling("AveragePool", "avg_pool", _VOLUMES)
