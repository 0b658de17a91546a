"""Seeded random programs, written in DaphneDSL and in Python at once, against PyTorch."""

import random

import numpy as np
import pytest

import daphne_py as dp
from effort import EFFORT

torch = pytest.importorskip("torch")
torch.set_num_threads(1)

SIZE, MATRICES, SCALARS = 4, "ABC", "su"
# Each form in both languages. M, V and S stand for a matrix, a row or a column, and a scalar.
FORMS = {
    "M": [
        *((f"({{M}} {op} {{{other}}})",) * 2 for op in "+-*" for other in "MVS"),
        ("({V} / (2 + sin({M})))", "({V} / (2 + sin({M})))"),
        *((f"{f}({{M}})",) * 2 for f in ("sin", "tanh", "atan", "sigmoid", "relu", "abs")),
        ("({M} @ {M})",) * 2,
        ("t({M})", "{M}.T"),
        ("(abs({M}) + 1) ^ sin({S})", "(abs({M}) + 1) ** sin({S})"),
        ("max({M}, {V})", "maximum({M}, {V})"),
        ("({M} > 0.1234 ? {M} : {S})", "where({M} > 0.1234, {M}, {S})"),
        ("softmax({M})", "softmax({M}, 1)"),
        ("cumSum({M})", "cumsum({M}, 0)"),
        ("cumProd({M})", "cumprod({M}, 0)"),
        ("reverse({M})", "flip({M}, [0])"),
        ("{M}[[3, 0, 3, 1], ]", "{M}[[3, 0, 3, 1]]"),
        ("{M}[, [2, 2, 2, 0]]", "{M}[:, [2, 2, 2, 0]]"),
        ("cbind({M}[, 1:], {M}[, 0])", "cat([{M}[:, 1:], {M}[:, :1]], 1)"),
        ("fill({S}, 4, 4)", "{S}.expand(4, 4)"),
        ("solve(sin({M}) + 5 * I, {M})", "linalg.solve(sin({M}) + 5 * I, {M})"),
        ("inverse(sin({M}) + 5 * I)", "linalg.inv(sin({M}) + 5 * I)"),
        ("cholesky(syrk({M}) + I)", "linalg.cholesky(syrk({M}) + I)"),
        ("repeated({M}, {S}, 2)",) * 2,
    ],
    "V": [
        ("sum({M}, 0)", "{M}.sum(1, True)"),
        ("mean({M}, 1)", "{M}.mean(0, True)"),
        ("var({M}, 1)", "{M}.var(0, False, True)"),
        ("aggMax({M}, 0)", "{M}.amax(1, True)"),
        ("{M}[2, ]", "{M}[2:3]"),
        ("diagVector({M})", "{M}.diagonal()[:, None]"),
    ],
    "S": [
        *((f"({{S}} {op} {{S}})",) * 2 for op in "+-*"),
        ("cos({S})",) * 2,
        ("mean({M})",) * 2,
        ("norm({V} + 1)",) * 2,
        ("as.scalar({M}[1, 2])", "{M}[1, 2]"),
    ],
}
PRELUDE = "def repeated(X, s, n) { if (n == 0) return X; return repeated(sin(X) * s, s, n - 1); }"


def repeated(X, s, n):
    return X if n == 0 else repeated(torch.sin(X) * s, s, n - 1)


def expression(rng, kind, depth):
    if depth <= 0 and kind != "V":
        return (rng.choice(MATRICES if kind == "M" else SCALARS),) * 2
    ours, theirs = rng.choice(FORMS[kind])
    while "{" in ours:
        inner = ours[ours.index("{") + 1]
        parts = expression(rng, inner, depth - rng.randint(1, 2))
        ours, theirs = (
            text.replace(f"{{{inner}}}", f"({part})", 1)
            for text, part in zip((ours, theirs), parts, strict=True)
        )
    return ours, theirs


def statement(rng, depth):
    """A line of DaphneDSL, and lines of Python. `tanh` keeps the values moderate."""
    matrix, scalar, choice = rng.choice(MATRICES), rng.choice(SCALARS), rng.randrange(5 + 2 * depth)
    (m, torch_m), (s, torch_s) = expression(rng, "M", 3), expression(rng, "S", 2)
    if choice < 2:
        return f"{matrix} = tanh({m}) * 2;", [f"{matrix} = tanh({torch_m}) * 2"]
    if choice == 2:
        return f"{scalar} = sin({s});", [f"{scalar} = sin({torch_s})"]
    if choice < 5:
        region, value, torch_value = rng.choice(
            [("1, 2", s, torch_s), ("1:3, 0:2", f"({m})[:2, :2]", f"({torch_m})[:2, :2]")]
        )
        lines = [f"new = tanh({torch_value})", f"{matrix} = {matrix}.clone()"]
        return f"{matrix}[{region}] = tanh({value});", [*lines, f"{matrix}[{region}] = new"]
    body, lines = statement(rng, depth - 1)
    heads = [
        ("for (i in 1:2)", "for _ in range(2):"),
        (f"if ({s} > 0.05)", f"if {torch_s} > 0.05:"),
    ]
    head, torch_head = rng.choice(heads)
    return f"{head} {{ {body} }}", [torch_head, *(" " + line for line in lines)]


@pytest.mark.parametrize("seed", range(60 * EFFORT))
def test_random_programs(seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    statements = [statement(rng, 1) for _ in range(6)]
    result = "mean(A * B) + mean(sin(C)) * s + u"
    text = "\n".join(ours for ours, _ in statements)
    point = {name: numbers.normal(size=(SIZE, SIZE)) for name in MATRICES}
    point |= {name: numbers.normal() for name in SCALARS}

    leaves = {name: torch.tensor(np.array(x), requires_grad=True) for name, x in point.items()}
    scope = vars(torch) | leaves | {"I": torch.eye(SIZE).double(), "repeated": repeated}
    scope |= {"syrk": lambda X: X.T @ X, "range": range}
    exec("\n".join(line for _, lines in statements for line in lines), scope)
    loss = eval(result, scope)
    options = {"allow_unused": True, "materialize_grads": True}
    first = torch.autograd.grad(loss, list(leaves.values()), create_graph=True, **options)
    penalty = sum((each**2).sum() for each in first) + loss
    second = torch.autograd.grad(penalty, list(leaves.values()), **options)

    it = dp.Interpreter()
    it.run(f"""{PRELUDE}
        def loss(P) {{
            {" ".join(f'{name} = P["{name}"];' for name in point)}
            I = diagMatrix(fill(1.0, {SIZE}, 1));
            {text}
            return {result};
        }}
        def penalty(P) {{
            total, G = valueAndGrad(loss, P);
            for (name in G) total = total + sum(as.matrix(G[name]) ^ 2);
            return total;
        }}""")
    it["P"] = point
    it.run("L, first = valueAndGrad(loss, P); second = grad(penalty, P);")
    assert it["L"] == pytest.approx(loss.item(), abs=1e-10)
    for name, expected in (("first", first), ("second", second)):
        for found, tensor in zip(it[name].values(), expected, strict=True):
            np.testing.assert_allclose(found, tensor.detach(), 1e-7, 1e-8, err_msg=text)


def test_adamw_with_clipping():
    start, *gradients = np.random.default_rng(0).normal(size=(6, 2, 3, 4))
    weights = [torch.tensor(each, requires_grad=True) for each in start]
    peer = torch.optim.AdamW(weights, lr=0.1, weight_decay=0.3)
    it = dp.Interpreter()
    it["P"] = dict(zip("ab", start, strict=True))
    it.run("""import "nn/optimizers/adamw.daph"; import "nn/optimizers/clipping.daph";
        M, V = adamw.init(P);""")
    for step, gradient in enumerate(gradients, 1):
        it["G"], it["step"] = dict(zip("ab", gradient, strict=True)), step
        it.run("P, M, V = adamw.update(P, clipping.byNorm(G, 4.5), M, V, step, 0.1, decay=0.3);")
        for weight, each in zip(weights, gradient, strict=True):
            weight.grad = torch.tensor(each)
        torch.nn.utils.clip_grad_norm_(weights, 4.5)
        peer.step()
    for found, weight in zip(it["P"].values(), weights, strict=True):
        np.testing.assert_allclose(found, weight.detach(), 1e-12)
