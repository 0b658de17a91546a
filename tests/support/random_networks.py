"""Seeded random networks, each a function `net(P, X)` with its weights and an input."""

import math
import random

import numpy as np


class Network:
    def __init__(self, seed, steps=8):
        self.random, self.cells = random.Random(seed), np.random.default_rng(seed)
        self.dtype = self.random.choice([np.float32, np.float32, np.float64])
        self.weights, self.lines = {}, []
        dims = self.pick(1, 1, 2, 3), self.pick(1, 3, 4, 8), self.pick(4, 6, 7), self.pick(4, 6, 9)
        self.input = self.array(dims)
        self.known = [("X", dims)]
        self.conv(*self.known[0])
        kinds = [name for name in dir(self) if name.startswith("step_")]
        for _ in range(steps):
            getattr(self, self.random.choice(kinds))(*self.pick(*self.known[-2:], self.known[-1]))
        results = f"{self.known[-1][0]}, {self.pick(*self.known)[0]}"
        self.source = "def net(P, X) {\n" + "\n".join(self.lines) + f"\nreturn {results};\n}}"

    def pick(self, *options):
        return self.random.choice(options)

    def array(self, dims, scale=1.0):
        return (self.cells.normal(size=dims) * scale).astype(self.dtype)

    def weight(self, *dims, scale=1.0, is_positive=False):
        name, cells = f"w{len(self.weights)}", self.array(dims, scale)
        cells = np.abs(cells) + 1 if is_positive else cells
        self.weights[name] = np.asfortranarray(cells) if self.pick(0, 0, len(dims) == 2) else cells
        return f'P["{name}"]'

    def number(self, value):
        return f"{value}f" if self.dtype == np.float32 else f"{value}"

    def let(self, expression, dims):
        self.known.append((f"v{len(self.known)}", tuple(dims)))
        self.lines.append(f"{self.known[-1][0]} = {expression};")
        return self.known[-1]

    def conv(self, x, dims):
        n, c, h, w = dims
        window, stride, groups = self.pick(1, 1, 3), self.pick(1, 1, 2), self.pick(1, 1, c)
        filters = c if groups > 1 else self.pick(c, 4, 6, 8)
        cells = c // groups * window * window
        given = self.weight(filters, c // groups, window, window, scale=cells**-0.5)
        given += self.pick("", f", {self.weight(filters)}")
        options = f"stride={stride}, pad={window // 2}, groups={groups}"
        sizes = ((size - 1) // stride + 1 for size in (h, w))
        return self.let(f"conv2d({x}, {given}, {options})", (n, filters, *sizes))

    def step_block(self, x, dims):
        self.step_activation(*self.step_residual(*self.step_batch_norm(*self.conv(x, dims))))

    def step_conv(self, x, dims):
        self.step_activation(*self.conv(x, dims))

    def step_deconvolution(self, x, dims):
        n, c, h, w = dims
        if h * w < 50:
            given = f"{self.weight(c, 3, 2, 2, scale=c**-0.5)}, {self.weight(3)}"
            self.let(f"conv2d_transpose({x}, {given}, stride=2)", (n, 3, 2 * h, 2 * w))

    def step_batch_norm(self, x, dims):
        vectors = ", ".join(self.weight(dims[1], is_positive=at == 3) for at in range(4))
        return self.let(f"batch_norm2d({x}, {vectors})", dims)

    def step_residual(self, x, dims):
        other = self.pick(*(name for name, own in self.known if own == dims))
        return self.let(f"{other} {self.pick('+', '+', '-')} {x}", dims)

    def step_activation(self, x, dims):
        two = self.number(2.0)
        forms = "relu(#)", "clip(#, 0, 6)", "# * sigmoid(#)", "gelu(#)", "elu(#)", "tanh(#) ^ 3"
        form = self.pick(*forms, f"sqrt(abs(#) + {two})", f"max(# / {two}, #)", "hardswish(#)")
        return self.let(form.replace("#", x), dims)

    def step_broadcast(self, x, dims):
        own = [self.pick(1, size) for size in dims]
        self.let(f"{x} {self.pick('+', '*')} {self.weight(*own)}", dims)

    def step_excitation(self, x, dims):
        over = self.pick("[2, 3]", "[2, 3]", "1", "3", "[0, 2]")
        self.let(f"{x} * sigmoid({self.pick('mean', 'mean', 'aggMax')}({x}, over={over}))", dims)

    def step_pool(self, x, dims):
        n, c, h, w = dims
        pool = self.pick("max_pool2d", "avg_pool2d")
        self.let(f"{pool}({x}, 3, 2, 1)", (n, c, (h + 1) // 2, (w + 1) // 2))

    def step_cat(self, x, dims):
        axis = self.pick(0, 1, 1, 1, 2, 3)
        parts = [e for e in self.known if _without(e[1], axis) == _without(dims, axis)]
        parts = [(x, dims), *(self.pick(*parts) for _ in range(self.pick(1, 2)))]
        size = sum(own[axis] for _, own in parts)
        if size < 40:
            names = ", ".join(name for name, _ in parts)
            self.let(f"cat({axis}, {names})", _with(dims, axis, size))

    def step_slice(self, x, dims):
        axis = self.pick(0, 1, 1, 2, 3)
        start, step = self.random.randrange(dims[axis]) // 2, self.pick(1, 1, 1, 2)
        stop = self.pick(dims[axis], self.random.randint(start + 1, dims[axis]))
        size = len(range(start, stop, step))
        self.let(f"slice({x}, {axis}, {start}, {stop}, {step})", _with(dims, axis, size))

    def step_pad(self, x, dims):
        n, c, h, w = dims
        mode = self.pick("constant", "constant", "edge", "reflect", "wrap")
        self.let(f'pad({x}, [2, 3], [0, 1], [1, 2], "{mode}")', (n, c, h + 1, w + 3))

    def step_upsample(self, x, dims):
        n, c, h, w = dims
        if h * w < 100:
            mode = self.pick("nearest", "bilinear")
            self.let(f'upsample2d({x}, 2, "{mode}")', (n, c, 2 * h, 2 * w))

    def step_shuffle(self, x, dims):
        n, c, h, w = dims
        groups = math.gcd(c, self.pick(2, 3))
        split = f"reshape({x}, {n}, {groups}, -1, {h}, {w})"
        self.let(f"reshape(permute({split}, 0, 2, 1, 3, 4), {n}, {c}, {h}, {w})", dims)

    def step_permute(self, x, dims):
        order = self.random.sample(range(4), 4)
        self.let(f"permute({x}, {order})", [dims[axis] for axis in order])

    def step_reshape(self, x, dims):
        other = self.random.sample(dims, 4)
        self.let(f"reshape({x}, {other})", other)

    def step_features(self, x, dims):
        n, c, h, w = dims
        last = f"permute({x}, 0, 2, 3, 1)"
        if c > 2:
            last = self.pick(last, f"layer_norm({last}, {self.weight(c)}, {self.weight(c)})")
        product = self.pick(
            f"linear({last}, {self.weight(6, c, scale=c**-0.5)}, {self.weight(6)})",
            f"matmul({last}, {self.weight(c, 6, scale=c**-0.5)} * {self.number(0.5)})",
        )
        self.let(f"permute(relu({product}), 0, 3, 1, 2)", (n, 6, h, w))

    def step_write(self, x, dims):
        name, _ = self.let(x, dims)
        self.lines.append(f"{name}[0, ] = relu({x}[-1, ]); {name}[0, 0] = {self.number(1.5)};")


def _without(dims, axis):
    return dims[:axis] + dims[axis + 1 :]


def _with(dims, axis, size):
    return (*dims[:axis], size, *dims[axis + 1 :])
