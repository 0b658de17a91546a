"""Runs one statement on a DuckDB that can reach nothing but the tables it is handed."""

import functools
import os
import re
import threading
from collections.abc import Mapping
from typing import Any

import duckdb
import pyarrow as pa

from daphne_kernels.system import memory
from daphne_py.diagnostics import DaphneError

_SEALED: dict[str, Any] = {
    "enable_external_access": False,
    "python_enable_replacements": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "temp_directory": "",  # nothing spills to disk
    "arrow_large_buffer_size": True,
    "lock_configuration": True,
}
_POLL_SECONDS = 0.05
_PYTHON_STRING_BYTES = 64


@functools.lru_cache(maxsize=2)
def _database(threads: int, memory_limit: int) -> duckdb.DuckDBPyConnection:
    """Kept because opening takes longer than most queries. It stays empty: see `run`."""
    limits: dict[str, Any] = {"threads": threads, "memory_limit": f"{memory_limit}B"}
    return duckdb.connect(":memory:", config=limits | _SEALED)


if hasattr(os, "register_at_fork"):  # a child would wait for threads that it does not have
    os.register_at_fork(before=_database.cache_clear)


def connect(threads: int) -> duckdb.DuckDBPyConnection:
    """DuckDB gets at most half of the free memory, which leaves room for the result."""
    share = max(memory.available_bytes() // 2, memory.UNCHECKED_BYTES)
    step = 1 << (share.bit_length() - 2)  # rounded, so that the same database serves again
    return _database(threads, share // step * step).cursor()


@functools.cache
def aggregate_names() -> frozenset[str]:
    query = "SELECT function_name FROM duckdb_functions() WHERE function_type = 'aggregate'"
    with connect(1) as connection:
        return frozenset(name for (name,) in connection.execute(query).fetchall())


def run(statement: str, tables: Mapping[str, Any], threads: int) -> Any:
    """The result as an Arrow table. Only this call's own connection sees `tables`."""
    outcome: list[Any] = []
    done = threading.Event()
    connection = connect(threads)

    def work() -> None:
        try:
            outcome.append(_fetch(connection, statement, tables))
        except Exception as error:
            outcome.append(error)
        finally:
            done.set()

    # This thread only waits, so that Ctrl-C reaches it at once.
    worker = threading.Thread(target=work, name="daphpy-sql", daemon=True)
    try:
        worker.start()
        while not done.wait(_POLL_SECONDS):
            pass
    finally:
        while worker.is_alive() and not done.is_set():
            connection.interrupt()
            done.wait(_POLL_SECONDS)
        connection.close()
    if isinstance(result := outcome.pop(), duckdb.Error | pa.ArrowException | OSError):
        raise _explained(result) from None
    if isinstance(result, Exception):
        raise result
    return result


def _fetch(connection: duckdb.DuckDBPyConnection, statement: str, tables: Mapping[str, Any]) -> Any:
    if [each.type for each in connection.extract_statements(statement)] != [
        duckdb.StatementType.SELECT
    ]:
        raise DaphneError("sql", "sql takes a SELECT query, which only reads")
    for name, table in tables.items():
        connection.register(name, table)
    reader = connection.sql(statement).to_arrow_reader()
    strings = sum(pa.types.is_large_string(kind) for kind in reader.schema.types)
    batches, size = [], 0
    for batch in reader:
        batches.append(batch)
        size += batch.nbytes + batch.num_rows * strings * _PYTHON_STRING_BYTES
        memory.require(size, "the query's result so far")  # the frame will be a copy of it
    return pa.Table.from_batches(batches, reader.schema)


def _explained(error: Exception) -> DaphneError:
    """DuckDB's first line, less its advice on settings. The rest quotes the rewritten query."""
    text = str(error)
    if "Out of Memory" in text or isinstance(error, MemoryError):
        return DaphneError("too-large", "the query needs more memory than is available")
    if "Division by zero" in text:
        return DaphneError("domain", "the query divides by zero")
    cause = re.sub(
        r"^([\w ]+ Error: )+|\.? (Use TRY|You might need).*", "", text.partition("\n")[0]
    )
    return DaphneError("sql", f"the query fails: {cause.rstrip('.!')}".replace('"', "`"))
