"""A join and group-by as a script's `sql` call, against DuckDB on the same arrays."""

from collections.abc import Iterator

import duckdb
import numpy as np
import pyarrow as pa

import daphne_py as dp
from benchmarks.timing import medians, print_table
from daphne_kernels.system import threads

ROWS, KEYS, GROUPS = 5_000_000, 100_000, 100
SETUP = """
registerView("sales", createFrame(item, units, price, "item", "units", "price"));
registerView("items", createFrame(id, kind, "id", "kind"));
"""
AGGREGATES = ("sum(s.units)", "sum(s.price)", "avg(s.units * s.price)")


def _rows() -> Iterator[tuple[str, ...]]:
    rng = np.random.default_rng(0)
    sales = {
        "item": rng.integers(0, KEYS, ROWS),
        "units": rng.integers(1, 20, ROWS),
        "price": rng.uniform(0, 100, ROWS),
    }
    items = {"id": rng.permutation(KEYS), "kind": rng.integers(0, GROUPS, KEYS)}
    interpreter = dp.Interpreter()
    for name, cells in (sales | items).items():
        interpreter[name] = cells.reshape(-1, 1)
    interpreter.run(SETUP)
    connection = duckdb.connect(config={"threads": threads.count()})
    connection.register("sales", pa.table(sales))
    connection.register("items", pa.table(items))

    for aggregate in AGGREGATES:
        query = (
            f"SELECT i.kind, {aggregate} AS total FROM sales s JOIN items i ON s.item = i.id "
            "GROUP BY i.kind ORDER BY i.kind"
        )

        def ours(query: str = query) -> None:
            interpreter.run(f'result = sql("{query}");')

        def peer(query: str = query) -> object:
            return connection.sql(query).fetchnumpy()["total"]

        ours()
        totals = interpreter.eval('as.matrix(result[, "total"])')
        np.testing.assert_allclose(totals.ravel(), np.asarray(peer(), float), rtol=1e-12)
        times = medians({"ours": ours, "peer": peer})
        ours_ms, peer_ms = times["ours"] * 1e3, times["peer"] * 1e3
        yield f"`{aggregate}`", f"{ours_ms:.0f}", f"{peer_ms:.0f}", f"{peer_ms / ours_ms:.2f}x"


def main() -> None:
    print_table((f"Join and group-by, {ROWS:,} rows", "ms", "DuckDB ms", "Speed-up"), _rows())
