"""Seeded random scripts, and what a run of one leaves behind."""

import io

import numpy as np

import daphne_py as dp
from daphne_py.values.matrix import Matrix
from daphne_py.values.printing import type_text

TYPES = [
    "f64",
    "f64",
    "f64",
    "si64",
    "si64",
    "si64",
    "f32",
    "si32",
    "si8",
    "ui8",
    "ui32",
    "ui64",
    "bool",
]
NUMBERS = [
    *(
        "0",
        "1",
        "2",
        "3",
        "7",
        "-1",
        "-5",
        "0.5",
        "2.0",
        "-1.5",
        "2.5",
        "-0.0",
        "0.1f",
        "3u",
        "true",
    ),
    *("9223372036854775807", "-9223372036854775808", "1e300", "300", "nan", "inf", "-inf"),
]
# These give the same bits. The library's functions are compared on their own, within a tolerance.
OPERATORS = ["+", "+", "-", "-", "*", "*", "/", "%", "<", "<=", ">", ">=", "==", "!=", "&&", "||"]
FUNCTIONS = ["abs", "sign", "round", "floor", "ceil", "isNan", "sqrt", "-", "!", "+"]


def expression(chance, leaf, depth):
    if depth <= 0 or chance.random() < 0.1:
        return (
            leaf() if chance.random() < 0.75 else chance.choice(NUMBERS[: chance.choice([15, 99])])
        )
    a, b, c = (expression(chance, leaf, depth - 1) for _ in range(3))
    return chance.choice(
        [f"({a} {chance.choice(OPERATORS)} {b})"] * 6
        + [f"{chance.choice(FUNCTIONS)}({a})", f"as.{chance.choice(TYPES)}({a})"] * 2
        + [f"{chance.choice(['min', 'max'])}({a}, {b})", f"({a} ? {b} : {c})"]
    )


def matrix(chance, rows, cols, value_type):
    """In one of several layouts, now and then with extreme values."""
    pool = ["-2.5", "-1.0", "1.0", "2.0", "3.5", "9.0", "200.0"]
    if chance.random() < 0.3:
        pool += ["0.0", "-0.0", "inf", "-1e18"] + ["nan"] * value_type.startswith("f")

    def cells(rows, cols):
        return (
            f"as.{value_type}([{', '.join(chance.choices(pool, k=rows * cols))}]({rows}, {cols}))"
        )

    layouts = [lambda: f"t({cells(cols, rows)})", lambda: f"{cells(rows, cols + 1)}[, 1:]"]
    return chance.choice([*layouts, *[lambda: cells(rows, cols)] * 3])()


def fusion_script(chance):
    rows, cols = chance.choice([(1, 19), (21, 1), (3, 5), (9, 17), (2, 35), (16, 16)])
    shapes = [(rows, cols)] * 3 + [(1, cols), (rows, 1), (1, 1)]
    lines = [
        f"M{i} = {matrix(chance, *shape, chance.choice(TYPES))};" for i, shape in enumerate(shapes)
    ]
    tree = expression(chance, lambda: f"M{chance.choice([0, 0, 0, 1, 1, 2, 2, 3, 4, 5])}", 3)
    tree = f"(M0 {chance.choice(OPERATORS[:7])} {tree})"
    if chance.random() < 0.4:
        function = chance.choice(["sum", "mean", "aggMin", "aggMax"])
        # Small whole numbers add up exactly in any order.
        tree = f"(as.si8({tree}) * 1.0)" if function in ("sum", "mean") else f"({tree} + 0)"
        tree = f"{function}({tree}{chance.choice(['', ', 0', ', 1'])})"
    return "\n".join([*lines, f"R = {tree};"])


def loop_script(chance):
    types = {name: chance.choice(TYPES) for name in "abc"}

    def value(names, depth=2):
        def leaf():
            position = chance.choice([*names, "0", "1", "-1"])
            extras = [f"as.scalar(X[as.si64({position}) % 4, 1])", "nrow(X)"]
            if "i" in names:
                extras += [
                    f"f({position}, X)",
                    f"g({position} % 5)",
                    f"as.scalar(X[{position}, i % 3] + 1)",
                ]
            return chance.choice(names if chance.random() < 0.7 else extras)

        return expression(chance, leaf, depth)

    def statement(depth, names):
        name = chance.choice("abc")
        simple = [
            lambda: f"{name} = as.{types[name]}({value(names)});",
            lambda: f"{name} = as.{types[name]}({value(names)});",
            lambda: f"last = {value(names)};",
            lambda: f"c = {value(names, 1)} + X[0, 0] * {chance.choice('01')};",
            lambda: f"c = {value(names, 1)};",
            lambda: f"X[i % 4, {chance.choice(['0', '-1', 'i % 3'])}] = [{value(names, 1)}];",
            lambda: f"if ({value(names, 1)}) {chance.choice(['break', 'continue', 'continue'])};",
        ]
        inner = f"j{depth}"
        nested = [
            lambda: f"if ({value(names, 1)}) {block(depth, names)} else {block(depth, names)}",
            lambda: (
                f"for ({inner} in {chance.choice(['0:i % 3', '2:-1', '5:i:-2', '0:3:i % 3 + 1'])}) "
                + block(depth, [*names, inner])
            ),
            lambda: (
                f"{inner} = 0; while ({inner} < 2) {{ {inner} = {inner} + 1; "
                f"{block(depth, names)} }}"
            ),
        ]
        return "{ " + chance.choice(simple + nested * (depth > 0))() + " }"

    def block(depth, names):
        return (
            "{\n"
            + "\n".join(statement(depth - 1, names) for _ in range(chance.randint(1, 3)))
            + "\n}"
        )

    return "\n".join(
        [
            f"def f(p: {chance.choice(TYPES)}, X, q = 2) -> {chance.choice(TYPES)} {{",
            f"  if ({value(['p', 'q'], 1)}) return {value(['p', 'q'])};\n  return p; }}",
            "def g(n: si64) { if (n < 1) return 1.5; k = n * 2;",
            "  return g(n - 1) * k + g(n - 2) - k; }",
            f"X = {matrix(chance, 4, 3, chance.choice(TYPES))}; before = X;",
            *(
                f"{name} = as.{value_type}({chance.choice(NUMBERS[:8])});"
                for name, value_type in types.items()
            ),
            f"last = 0; for (i in 0:6) {block(3, [*'abci'])}",
        ]
    )


def slice_script(chance):
    """A loop over small slices. Few of its statements fail, and those mostly after some passes."""
    width = chance.choice([2, 3, 3, 4, 9])
    cell_type = chance.choice(["f64", "f64", "f32", chance.choice(TYPES)])

    def position():
        return chance.choice(["i", "i", "i - 3", "i % 2", "1", "-1", "(i * 2) % 5"])

    def row():
        at = position()
        plain = [f"X[{at}, ]", f"X[{at}, :]", f"t(T[, {at}])", f"X[{at}, -{width}:]", "v", "v"]
        rare = [f"fill(i, 1, {width})", f"X[{at}, 0:n]", "h(v, i)", f"aggMax({block()}, 1)"]
        return chance.choice([*plain, *plain, *rare, "t(u[i - 1:i - 1 + n, ])"])

    def block():
        return chance.choice(["X[i:i + 2, ]", "t(T[, i % 3:2 + i % 3])", "X[-3:-1, ]", "B"])

    def arithmetic(leaf):
        other = expression(chance, leaf, 1)
        return f"({leaf()} {chance.choice(OPERATORS[:7])} {other}){chance.choice(['', ' ^ 2'])}"

    def statement():
        whole = chance.choice(["sum", "sum", "mean", "aggMin", "aggMax"])
        along = chance.choice([whole, whole, "idxMin", "idxMax"])
        rows, blocks = arithmetic(row), f"({arithmetic(block)} - {row()})"
        return chance.choice(
            [
                f"s = {whole}({rows});",
                f"R[i, 0] = {whole}({blocks} * 0.1);",
                f"R[i, 1:] = t({along}({blocks} / 7.0, 0));",
                f"w = {along}({blocks}, axis=1);",
                f"v = as.{cell_type}({rows});",
                f"B = as.{cell_type}({blocks});",
                f"X[{position()}, ] = {rows};",
                f"T[, i] = t({row()}); B[i % 2, ] = v; v[0, i % 2] = B[1, -i % 2];",
                f"p = ({block()} * 0.3) @ t({rows}); q = ({row()} / 3.0) @ t(v);",
                f"if (i % 2) w = [i, 0.5]; else w = i > 2 ? {row()} : v;",
            ]
        )

    return "\n".join(
        [
            "def h(r, k) { r[0, k % 2] = 1; if (k > 3) return h(r, k - 2); return r; }",
            f"X = {matrix(chance, 6, width, cell_type)}; before = X; v = X[0, ]; B = X[1:3, ];",
            f"T = {matrix(chance, width, 6, cell_type)}; u = seq(0.1, 3.0, 0.1); n = {width};",
            "R = fill(0.0, 6, 3); s = 0; w = 0; p = 0; q = 0;",
            f"for (i in 1:{chance.choice([4, 4, 4, 4, 6])}) {{",
            *(statement() for _ in range(chance.randint(1, 3))),
            "}",
        ]
    )


def _cells(value):
    return value.to_host() if isinstance(value, Matrix) else np.asarray(value)


def outcome(script, **options):
    """The error, the output and every variable's type and bits; and the profile."""
    output = io.StringIO()
    it = dp.Interpreter(stdout=output, profile=True, **options)
    try:
        it.run(script)
        error = None
    except dp.DaphneError as failure:
        error = str(failure)
    profile, values = it.profile_report(), {name: it.peek(name) for name in it}
    variables = {
        name: (type_text(value), getattr(value, "dims", None), repr(_cells(value).tolist()))
        for name, value in values.items()
    }
    return (error, output.getvalue(), variables), profile
