"""SQL over frames, on DuckDB."""
