"""An analysis that reuses an earlier version's effects says what a fresh one says."""

from daphne_py.analysis.findings import analyze, resolve
from daphne_py.analysis.observations import Observations
from daphne_py.builtins import BUILTINS
from daphne_py.cli.lsp.descriptions import described
from daphne_py.diagnostics import Source
from daphne_py.resolve.expressions import Externals
from daphne_py.resolve.scope import Scope

SCRIPT = """\
import "nn/checks.daph";
def wide(A) { return A; }
def wide(A, k) { return cbind(A, A); }
def outer(A) { return wide(A, 1); }
def down(n) { if (n > 0) return down(n - 1); return n; }
def loss(A) { return sum(A @ t(A)); }
X = fill(1.0, 3, 6);
X = t(X);
Y = outer(X);
Z = outer(Y);
for (i in 1:50) { Y = rbind(Y, Y[0, ]); }
if ($flag) { Z = t(Z); u = 1; } else { checks.shape("X", X, 6, 3); }
P = dict("W", X, "n", down(2));
G = grad(loss, X);
pick = X[, 0] > 0;
R = X[pick, ];
V = t(P["W"]) @ Z;
"""


def outcome(text, effects):
    source = Source(text, "script")
    script = resolve(source, Scope({}, (), {}), Externals(BUILTINS, {}, {}, {}, True))
    report = analyze(script, observations := Observations(source), effects)
    seen = {place: described(value) for place, value in observations.seen.items()}
    return list(map(str, report.findings)), seen, report.operations


def test_deleting_any_line_and_putting_it_back():
    lines, effects = SCRIPT.splitlines(keepends=True), {}
    *whole, operations = outcome(SCRIPT, None)
    for at in range(len(lines)):
        assert [*outcome(SCRIPT, effects)[:2]] == whole
        edited = "".join(lines[:at] + lines[at + 1 :])
        assert outcome(edited, effects)[:2] == outcome(edited, None)[:2]
    assert outcome(SCRIPT, effects)[2] < operations


def test_a_change_in_a_function_reaches_its_indirect_callers():
    outcome(SCRIPT, effects := {})
    edited = SCRIPT.replace("cbind", "rbind")
    assert outcome(edited, effects)[:2] == outcome(edited, None)[:2]
    assert outcome(edited, effects)[1] != outcome(SCRIPT, effects)[1]
