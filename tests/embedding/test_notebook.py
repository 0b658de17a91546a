import sys

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import daphne_py as dp


@pytest.fixture(scope="module")
def ipython(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("ipython"))
    config = Config({"HistoryManager": {"enabled": False}})
    with pytest.MonkeyPatch.context() as patch:
        # IPython puts its own module in this place.
        patch.setitem(sys.modules, "__main__", sys.modules["__main__"])
        yield InteractiveShell.instance(ipython_dir=folder, config=config)
    InteractiveShell.clear_instance()


@pytest.fixture
def shell(ipython):
    ipython.run_cell("%reload_ext daphne_py").raise_error()
    return ipython


def test_variables_go_in_and_out(shell):
    shell.user_ns.update(X=np.eye(2), k=3.0)
    assert shell.run_cell("%%daph -i X,k -o Y, n\nX[0, 1] = 1; Y = X * k; n = nrow(Y);").success
    assert (shell.user_ns["Y"].tolist(), shell.user_ns["n"]) == ([[3, 3], [0, 3]], 2)
    assert shell.user_ns["X"].tolist() == [[1, 0], [0, 1]]


def test_cells_share_an_interpreter_until_it_is_reset(shell, capsys):
    shell.run_cell("%%daph -o A\ndef twice(x) { return 2 * x; }\nA = [1, 20];")
    shell.user_ns["A"][:] = 0
    shell.run_cell('%%daph\nprint("hi");\ntwice(A)')
    assert capsys.readouterr().out == "hi\nDenseMatrix(2x1, int64_t)\n 2\n40\n"
    assert not shell.run_cell("%%daph --reset\nA").success


@pytest.mark.parametrize(
    ("cell", "report"),
    [
        ("%%daph\nx = 1;\ny = x / 0;", "--> <daph cell 1>:3:7"),
        ("%%daph -i absent\n1", "no Python variable `absent`"),
        ("%%daph -o Z\n1", "no DaphneDSL variable `Z`"),
        ("%%daph -i table\n1", "unsupported type set"),
        ("%%daph --wrong\n1", "--wrong"),
    ],
)
def test_an_error_fails_the_cell_without_a_traceback(shell, capsys, cell, report):
    shell.user_ns["table"] = set()
    assert isinstance(shell.run_cell(cell).error_in_exec.__cause__, dp.DaphneError)
    shown = "".join(capsys.readouterr())
    assert report in shown
    assert "Traceback" not in shown
    assert ".py" not in shown
