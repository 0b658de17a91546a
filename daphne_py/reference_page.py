"""Writes docs/builtins.md from the declarations: `python -m daphne_py.reference_page`."""

import inspect
import sys

from daphne_py.builtins import BUILTINS, FAMILIES

_INTRODUCTION = """\
# Builtins

<!-- Generated from the declarations by `make docs`. -->

Any parameter can be given by name. One in `[brackets]` or with a default may be left out. A
`number`, `integer`, `size` or `bool` may be any numeric scalar or 1x1 matrix; an `integer` or
`size` is truncated toward zero, and a `size` must not be negative.
"""


def reference_page() -> str:
    parts = [_INTRODUCTION]
    for family in FAMILIES:
        parts.append(f"## {inspect.getdoc(family)}\n")
        for builtin in BUILTINS.values():
            if builtin.function.__module__ == family.__name__:
                parts.append(f"### {builtin.name}\n")
                parts += [
                    f"`{form.signature.text}`\n\n{inspect.cleandoc(form.doc)}\n"
                    for form in builtin.forms
                ]
    return "\n".join(parts)


if __name__ == "__main__":
    sys.stdout.buffer.write(reference_page().encode())
