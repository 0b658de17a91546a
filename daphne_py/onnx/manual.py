"""`python -m daphne_py.onnx.manual PAGE` renews the table of operators at the end of that page."""

import sys
from pathlib import Path

from daphne_py.onnx.operators import TRANSLATORS

_HEAD = "| Operator | Becomes | Refused with |\n| --- | --- | --- |\n"


def manual_table() -> str:
    rows = [f"| {name} | {each.becomes} | {each.refused} |\n" for name, each in TRANSLATORS.items()]
    return _HEAD + "".join(sorted(rows, key=str.lower)).replace("`||`", r"`\|\|`")


if __name__ == "__main__":
    page = Path(sys.argv[1])
    page.write_text(page.read_text("utf-8").partition(_HEAD)[0] + manual_table(), "utf-8")
