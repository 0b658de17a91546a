"""The manual and the example scripts say what the product does."""

import doctest
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import daphne_py as dp
from command import daphpy
from daphne_py.builtins import BUILTINS
from daphne_py.reference_page import reference_page
from script_cases import run_case

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", page.read_text("utf-8"))


@pytest.mark.parametrize(
    "script",
    [
        pytest.param(script, id=f"{page.relative_to(ROOT)}-{number}")
        for page in PAGES
        for number, script in enumerate(blocks(page, "daphne"))
    ],
)
def test_daphne_example(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_case(script)


@pytest.mark.parametrize("page", ["python.md", "coming-from-daphne.md"])
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, tried = doctest.testfile(str(ROOT / "docs" / page), False, encoding="utf-8")
    assert (failed, tried > 5) == (0, True)


def test_the_example_of_a_generator():
    (example,) = blocks(ROOT / "docs/internals/kernels.md", "python")
    names = {}
    exec(example, names)
    assert names["y"].tolist() == list(range(0, 200, 2))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("session", blocks(ROOT / "docs/cli.md", "console"))
def test_command_example(session):
    line, _, expected = session.partition("\n")
    _, script, _, _, *arguments = shlex.split(line.removeprefix("$ "))
    done = daphpy(*arguments, stdin=script)
    assert done.stdout + done.stderr == expected


def test_the_reference_page_is_current_and_complete():
    page = (ROOT / "docs/builtins.md").read_text("utf-8")
    assert page == reference_page(), "run `make docs`"
    assert set(re.findall(r"(?m)^### (\w+)$", page)) == set(BUILTINS)


def example(name):
    return dp.run_file(ROOT / "scripts" / name)


def test_the_main_job_against_plain_sums(capsys):
    v = example("dnn-conv2d.daph")
    padded = np.pad(v["X"].reshape(5, 10, 32, 32), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (5, 5), (2, 3))
    sums = np.einsum("ncpqrs,fcrs->nfpq", windows, v["W"].reshape(64, 10, 5, 5), optimize=True)
    centred = sums.reshape(5, 64, -1) + v["bias"] - v["runningMean"]
    expected = np.maximum(v["gamma"] * centred / np.sqrt(v["runningVar"] + 1e-5) + v["beta"], 0)
    np.testing.assert_allclose(v["Y"], expected.reshape(5, -1), atol=1e-12)
    checksum = f"checksum:   {expected.sum():f}\n"
    assert checksum in capsys.readouterr().out
    assert checksum in (ROOT / "README.md").read_text("utf-8")


def test_kmeans_finds_the_centres():
    v = example("kmeans.daph")
    np.testing.assert_allclose(v["centres"], v["truth"], atol=0.1)


def test_regression_agrees_with_least_squares():
    v = example("linear-regression.daph")
    np.testing.assert_allclose(v["weights"], np.linalg.lstsq(v["X"], v["y"])[0], rtol=1e-6)


def test_pca_agrees_with_singular_values():
    v = example("pca.daph")
    squares = np.linalg.svd(v["X"] - v["X"].mean(0), compute_uv=False) ** 2
    np.testing.assert_allclose(v["shares"].ravel(), squares[:2] / squares.sum())


def test_pagerank_is_the_walks_fixed_point():
    v = example("pagerank.daph")
    links = np.zeros((5, 5))
    links[v["sources"], v["targets"]] = 1
    links[links.sum(1) == 0] = 1
    walk = 0.85 * links / links.sum(1, keepdims=True) + 0.15 / 5
    np.testing.assert_allclose(walk.T @ v["ranks"], v["ranks"])
    assert v["ranks"].sum() == pytest.approx(1)
