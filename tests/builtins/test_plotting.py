import sys
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread

import daphne_py as dp
from script_cases import error_of


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def drawn(monkeypatch):
    """Runs a script, and gives the axes that it would have saved."""
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))

    def drawn(script, **inputs):
        dp.run(script, inputs)
        return figures[-1].axes[0]

    return drawn


def test_a_line_for_each_column(drawn):
    axes = drawn('plot([1, 2, 3, 4](2, 2), "a.png", x=[5, 7], xLabel="t", yLabel="v");')
    lines = [line.get_xydata().tolist() for line in axes.lines]
    assert lines == [[[5, 1], [7, 3]], [[5, 2], [7, 4]]]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("t", "v")


def test_a_row_of_a_batch_reaches_the_file_in_its_colours():
    dp.run('imshow(as.ui8([0, 0, 255, 255, 0, 0](2, 3)), "a.PNG", 1, 1, 3, row=1);')
    picture = imread("a.PNG")
    assert picture[len(picture) // 2, picture.shape[1] // 2].tolist() == [1, 0, 0, 1]


def test_colours_are_stretched_and_nan_is_blank(drawn):
    axes = drawn('imshow(t([-2, nan, 0, 0, 2, 0]), "a.png", 1, 2, 3);')
    assert axes.images[0].get_array().tolist() == [[[0, 0.5, 1, 1], [0, 0.5, 0.5, 0]]]


def test_other_channel_counts_are_tiled(drawn):
    axes = drawn('imshow(t([1, 2, 3, 4]), "a.png", 2, 1, 2);')
    assert axes.images[0].get_array().tolist() == [[1, None, 3], [2, None, 4]]


def test_text_stays_text_and_settings_stay_alone():
    title = r"$\frac{ <b> & $"
    settings = dict.copy(matplotlib.rcParams)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        dp.run('plot([1], "a.svg", title=T);', {"T": title})
    assert title in ElementTree.parse("a.svg").getroot().itertext()
    assert dict.copy(matplotlib.rcParams) == settings


@pytest.mark.parametrize("fonts", ["none", "path"])
def test_control_characters_show_as_escapes(fonts, capsys):
    text = "a\0\x1b[0m\x0c\uffff\tb --> c\r\n"
    with matplotlib.rc_context({"svg.fonttype": fonts}):
        dp.run('plot([1], "a.svg", title=T, xLabel=T, yLabel=T);', {"T": text})
    assert ElementTree.parse("a.svg").getroot().tag.endswith("svg")
    assert Path("a.svg").read_text().count(r"a\x00\x1b[0m\x0c\uffff b") == 3
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("function", ["plot", "imshow"])
@pytest.mark.parametrize("cells", [np.zeros((0, 3)), np.array([np.nan, np.inf])])
def test_nothing_to_draw_gives_empty_axes(function, cells, capsys):
    dp.run(f'{function}(X, "a.svg");', {"X": cells})
    assert ElementTree.parse("a.svg").getroot().tag.endswith("svg")
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("call", "code"),
    [
        ('plot([1], "a.jpg")', "bad-argument"),
        ('plot([1], "absent/a.png")', "file"),
        ('plot([1, 2], "a.png", x=[1])', "shape-mismatch"),
        ('plot(["a"], "a.png")', "type-mismatch"),
        ('plot([-1.7e308, 1.7e308], "a.png")', "plot"),
        ('plot([1], "a.png", kind="pie")', "bad-argument"),
        ('plot([1], "a.png", kind="histogram", bins=1e12)', "bad-argument"),
        ('plot([1], "a.png", names=["a", "b"])', "shape-mismatch"),
        ('plot([1, 2], "a.png", kind="bar", x=["a", "a"])', "bad-argument"),
        ('plot(seq(1, 20000), "a.png", kind="bar")', "too-large"),
        ('imshow([1], "a.png", 1)', "bad-argument"),
        ('imshow([1], "a.png", 2, 2)', "shape-mismatch"),
        ('imshow([1], "a.png", 1, 1, row=1)', "out-of-bounds"),
    ],
)
def test_a_failure_leaves_the_old_file(call, code, folder):
    Path("a.png").write_text("old")
    assert error_of(call + ";").code == code
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"a.png": "old"}


def test_a_folder_in_the_way_leaves_no_draft(folder):
    Path("a.svg").mkdir()
    assert "cannot write a.svg" in error_of('plot([1], "a.svg");').message
    assert [path.name for path in folder.iterdir()] == ["a.svg"]


def test_without_matplotlib_the_hint_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert "pip install matplotlib" in error_of('plot([1], "a.png");').hint


def test_a_scatter_plot_of_frames_is_labelled_by_them(drawn):
    axes = drawn("""F = {"actual": [3, 1], "guess": [2.5, 10]};
        plot(F["guess"], "a.png", kind="scatter", x=F["actual"], logY=true);""")
    (points,) = axes.lines
    assert (points.get_linestyle(), points.get_xydata().tolist()) == ("None", [[3, 2.5], [1, 10]])
    assert (axes.get_xlabel(), axes.get_ylabel(), axes.get_yscale()) == ("actual", "guess", "log")


def test_histograms_share_their_bins(drawn):
    axes = drawn('plot([0, 4, 1, nan, 1, 3](3, 2), "a.png", kind="histogram", bins=2);')
    found = [(e.get_data().values.tolist(), e.get_data().edges.tolist()) for e in axes.patches]
    assert found == [([3, 0], [0, 2, 4]), ([0, 2], [0, 2, 4])]


@pytest.mark.parametrize("values", ["[0.3, 0.1 + 0.2]", "[1e17, 1e17]"])
def test_a_histogram_of_values_that_differ_by_rounding_has_one_bar(drawn, values):
    axes = drawn(f'plot({values}, "a.png", kind="histogram");')
    assert axes.patches[0].get_data().values.tolist() == [2]


def test_a_logarithmic_axis_says_what_it_leaves_out(drawn, capsys):
    axes = drawn('plot([0, 1, 9, 100], "a.png", kind="histogram", bins=2, logX=true);')
    assert axes.patches[0].get_data().edges.tolist() == [1, 10, 100]
    assert "leaves out 1 value" in capsys.readouterr().err


def test_bars_stand_side_by_side_under_plain_names(drawn):
    axes = drawn(
        'plot([1, 2, 3, 4](2, 2), "a.png", kind="bar", x=["z", "$a$"], names=["_p", "q"]);'
    )
    centres = [(bar.get_center()[0], bar.get_height()) for bar in axes.patches]
    np.testing.assert_allclose(centres, [(-0.2, 1), (0.8, 3), (0.2, 2), (1.2, 4)])
    texts = [*axes.get_xticklabels(), *axes.figure.legends[0].get_texts()]
    assert [each.get_text() for each in texts] == ["z", "$a$", "_p", "q"]
    assert not any(each.get_parse_math() for each in texts)


@pytest.mark.parametrize("kind", ["scatter", "histogram", "bar"])
def test_every_kind_takes_values_that_cannot_be_drawn(kind, capsys):
    dp.run(f'plot([nan, inf](1, 2), "a.svg", kind="{kind}", logY=true);')
    assert (Path("a.svg").exists(), capsys.readouterr().err) == (True, "")
