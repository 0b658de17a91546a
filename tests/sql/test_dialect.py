import pytest

from daphne_py.diagnostics import DaphneError
from daphne_py.sql import dialect


def test_a_sqlglot_that_skips_our_hook_is_refused(monkeypatch):
    monkeypatch.delattr(dialect.DaphneSql.Parser, "_parse_projections")
    dialect._require_hooks.cache_clear()
    with pytest.raises(DaphneError, match="version of sqlglot"):
        dialect.parse("SELECT 1")
