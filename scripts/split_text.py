"""`split_text.py OUT.parquet TEXT...` writes UTF-8 text files as a column of their characters."""

import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

if len(sys.argv) < 3:
    sys.exit(__doc__)
target, *sources = map(Path, sys.argv[1:])
try:
    text = "".join(source.read_text("utf-8-sig") for source in sources)
    target.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pa.table({"character": pa.array(text, pa.string())}), target)
except (OSError, UnicodeError) as error:
    sys.exit(f"cannot split the text: {error}")
