"""`parfor` on Dask's workers."""

import dask.config

from parfor_cases import Both, share_at_once


def test_results_output_and_the_first_error(client, monkeypatch):
    share_at_once(monkeypatch)
    both = Both(dask=client)
    script = """
    R = seq(1.0, 12.0, 1.0); parfor (i in 0:11) { print(i); R[i, 0] = sqrt(R[i, 0]); }
    print(R); parfor (i in 0:5) { if (i == 1) stop("one"); while (i > 1) { } }"""
    assert both.run(script) == ["parfor on 2 Dask workers"] * 2
    assert "one" in both.error


def test_a_split_matrix_stays_where_it_is(client, monkeypatch):
    share_at_once(monkeypatch)
    with dask.config.set({"daphpy.threshold": 1024}):
        both = Both(dask=client)
    script = "{ X = fill(1, 200, 2); parfor (i in 0:3) print(sum(X) * i); }"
    assert "`X` is split" in both.run(script)[0]
