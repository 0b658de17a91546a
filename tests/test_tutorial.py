"""The tutorial for data work shows its script and that script's output, and pandas agrees."""

import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd

import daphne_py as dp

ROOT = Path(__file__).parents[1]
SCRIPT = ROOT / "scripts/rentals/prices.daph"


def test_the_tutorial(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(SCRIPT.with_name("make_table.py"), run_name="__main__")
    found = dp.run_file(SCRIPT)

    page = (ROOT / "docs/data-tutorial.md").read_text("utf-8")
    code, output = (re.findall(rf"(?ms)^```{e}\n(.*?)^```$", page) for e in ("daphnedsl", "text"))
    assert "\n".join(code) == SCRIPT.read_text("utf-8").partition("\n\n")[2]
    assert capsys.readouterr() == ("".join(output), "")
    assert {path.name for path in tmp_path.glob("*.png")} == {
        "minutes.png",
        "fit.png",
        "stations.png",
    }

    table = pd.read_csv("rentals.csv", na_values=["?", "-1"], parse_dates=["started", "ended"])
    table["minutes"] = (table.ended - table.started).dt.total_seconds() / 60
    table = table.drop_duplicates().query("minutes > 0 and price == price")
    is_late, km = table.started >= "2024-06-24", table["distance km"]
    stations = pd.get_dummies(table.station.str.strip().str.lower()).iloc[:, 2:]
    known = km.fillna(km[~is_late].median())
    x = np.c_[np.ones(len(table)), table.minutes, known, table.bike == "electric", stations]
    weights = np.linalg.lstsq(x[~is_late], table.price[~is_late])[0]
    np.testing.assert_allclose(found["model"]["weights"].ravel(), weights, rtol=1e-9)
    report = pd.read_csv("report.csv")
    assert report.to_dict("list") == found["report"].to_pydict()
