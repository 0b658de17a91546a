"""Runs a script with `for` and with `parfor`, which goes to its workers after the first pass."""

import io

import numpy as np

import daphne_py as dp
from daphne_py.runtime.parfor import loop


def share_at_once(patch):
    patch.setattr(loop, "WATCHED_SECONDS", 0)
    patch.setattr(loop, "LONG_PASS_SECONDS", 0)
    patch.setattr(loop.Parfor, "_pays", lambda *_: True)


class Both:
    def __init__(self, threads=2, **options):
        self.text = io.StringIO()
        self.it = dp.Interpreter(
            "cpu", threads, self.text, stderr=self.text, profile=True, **options
        )
        self.threads = threads

    def run(self, script, **inputs):
        """Requires the output, the error and the bits of `for`. Gives the notes of the profile."""
        expected_text, notes = io.StringIO(), []
        plain = dp.Interpreter("cpu", self.threads, expected_text, stderr=expected_text)
        self.it.clear()
        self.it._profiler.note = notes.append
        self.text.truncate(self.text.seek(0))
        errors = []
        for interpreter, word in ((plain, "   for"), (self.it, "parfor")):
            interpreter.update(inputs)
            try:
                interpreter.run(script.replace("parfor", word))
                errors.append("")
            except dp.DaphneError as error:
                errors.append(str(error).replace("parfor", "   for"))
        self.error = errors[1]
        assert errors[0] == errors[1]
        assert self.text.getvalue().replace("parfor", "   for") == expected_text.getvalue()
        assert sorted(self.it) == sorted(plain)
        for name in () if self.error else plain:
            require_same(self.it[name], plain[name])
        return [note for note in notes if note.startswith("parfor")]


def require_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(found, dict):
        require_same(list(found.items()), list(expected.items()))
    elif isinstance(found, list | tuple):
        for pair in zip(found, expected, strict=True):
            require_same(*pair)
    elif hasattr(found, "toarray"):
        require_same(found.toarray(), expected.toarray())
    elif not callable(found):
        np.testing.assert_array_equal(found, expected, strict=True)
