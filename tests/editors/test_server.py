"""The language server, through a client over stdio."""

import pytest
from lsprotocol import types

from editor import Editor

X = "X = fill(1.0, 7, 13);\n"
LIBRARY = "# Twice as wide.\ndef widen(A, by = 2) { return cbind(A, A); }\nrate = 0.5;\n"


@pytest.fixture(scope="module")
def editor(tmp_path_factory):
    folder = tmp_path_factory.mktemp("work space")
    (folder / "lib.daph").write_text(LIBRARY)
    (folder / "other.daph").write_text('import "lib.daph" as "l";\nB = l.widen([1]);\n')
    editor = Editor(folder, "--args", "n=4")
    yield editor
    editor.quit()


def start(item):
    return item.range.start.line, item.range.start.character


def places(locations):
    return sorted((each.uri.rpartition("/")[2], *start(each)) for each in locations)


def test_several_syntax_errors_come_with_the_other_findings(editor):
    found = editor.type(X + "a = (1 + ;\nb = 2\nY = X @ X;\nprint(-a ^ 2 + b);").diagnostics()
    assert [(each.code, each.severity, start(each)) for each in found] == [
        ("syntax", 1, (1, 9)),
        ("syntax", 1, (2, 5)),
        ("shape-mismatch", 1, (3, 6)),
        ("precedence", 2, (4, 9)),
    ]
    assert not editor.type(X).diagnostics()


def test_an_unsaved_buffer_takes_the_place_of_its_file(editor):
    assert not editor.type(f'import "lib.daph";\n{X}Y = lib.widen(X);').diagnostics()
    version = editor.version
    editor.type("def widen(A) {\n  return A @ A;\n}", "lib.daph")
    (found,) = editor.diagnostics(version=version)
    assert (start(found), found.message[:28]) == ((2, 4), "lib.daph:2: cannot multiply ")
    assert places([each.location for each in found.related_information]) == [("lib.daph", 1, 11)]
    editor.type("a = ;\nb = ;\ndef widen(A) { return A; }", "lib.daph")
    found = editor.diagnostics(version=version)
    assert [(each.code, start(each)) for each in found] == [("syntax", (0, 7))] * 2
    editor.close("lib.daph")
    assert not editor.diagnostics(version=version)


def test_a_file_that_was_never_saved_can_be_imported(editor):
    editor.type("k = 1;", "new.daph")
    assert not editor.type('import "new.daph"; print(new.k);').diagnostics()
    editor.close("new.daph")


def test_positions_count_utf16_units_past_crlf_a_bom_and_other_separators(editor):
    editor.type('\ufeffs = "😀"; print(a);\r\n# \f\u2028\r\nt = "😀😀"; X| = [1, 2] + b;\r\n')
    assert [start(each) for each in editor.diagnostics()] == [(0, 17), (2, 25)]
    hover = editor.at_cursor("hover", types.HoverParams)
    assert start(hover) == (2, 12)


def test_nothing_runs_and_an_edit_ends_a_long_analysis(editor):
    calls = "".join(
        f"def f{i + 1}(a) {{ return f{i}(2 * a) + f{i}(2 * a + 1); }}" for i in range(30)
    )
    editor.type("def f0(a) { return a; }" + calls + "x = f30(1);")
    script = X + 'print(X); writeMatrix(X, "out.csv"); while (true) print("again");'
    assert not editor.type(script).diagnostics()
    assert not (editor.folder / "out.csv").exists()


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (X + "Y = t(X|);", "X: 7x13 f64"),
        (X + "X| = t(X);", "X: 13x7 f64"),
        (X + "Y = X @ \nZ| = t(X);", "Z: 13x7 f64"),
        (X + "Y = sum(X|, ", "X: 7x13 f64"),
        ('import "missing.daph";\n' + X + "print(X|);", "X: 7x13 f64"),
        ("T| = reshape(fill(0.0f, 2, 24), 2, 2, 3, 4);", "T: 2x2x3x4 f32"),
        ("A| = fill(1, $n, 2);", "A: 4x2 si64"),
        ("A = [1.0]; for (i in 1:50) A| = rbind(A, [1.0]);", "A: ?x1 f64"),
        (X + "def f(A|) { return A; } f(X);", "A: 7x13 f64"),
        ("def f(n|) { if (n > 0) f(n - 1); } f(3);", "n: unknown"),
        (X + 'P| = dict("W", X, "k", 3);', "  W: 7x13 f64\n  k: si64 = 3"),
        ("Y = cbi|nd([1], [2]);", "cbind("),
        ('import "lib.daph"; lib.wi|den([1]);', "def widen(A, by = 2)\n```\n\n```\nTwice as wide."),
        ('import "nn/layers/aff|ine.daph";', "A fully connected layer."),
    ],
)
def test_hover(editor, text, shown):
    assert shown in editor.type(text).at_cursor("hover", types.HoverParams).contents.value


def test_inlay_hints_give_the_sizes_in_the_range(editor):
    editor.type(X + "n = 3;\nif (n > 2) { Y = t(X) @ X; }\nZ = ;\nW = X[0:2, ];\nV = X;")
    wanted = types.Range(types.Position(1, 0), types.Position(5, 0))
    hints = editor.ask("inlay_hint", types.InlayHintParams, range=wanted)
    assert [(each.position.line, each.position.character, each.label) for each in hints] == [
        (2, 14, ": 13x13 f64"),
        (4, 1, ": 2x13 f64"),
    ]


@pytest.mark.parametrize(
    ("text", "offered"),
    [
        ("zeta = 1; { zed = 2; }\nx = ze|\nzebra = 3;", ["zeta"]),
        ("zeta = 1;\ndef f(zero) {\n  for (zen in 1:2) {\n    print(ze|", ["zen", "zero"]),
        ("def f(zero, {\n  x = ze|;\n}", ["zero"]),
        ("if ($a) zed = 1; else { zed = 2; zen = 3; }\nze|", ["zed"]),
        ('import "lib.daph";\nx = lib.|', ["lib.rate", "lib.widen"]),
        ('import "lib.daph";\nlib.widen(\n  [1],\n  by|', ["by="]),
        ('P = dict("W", 1, "b", 2);\nx = P["|\nprint("x");', ["W", "b"]),
        ('import "li|', ["lib.daph"]),
        ('import "nn/layers/aff|";', ["nn/layers/affine.daph"]),
        ("x = 1; # cbin|", []),
        ("x = cbin|", ["cbind"]),
    ],
)
def test_completion(editor, text, offered):
    items = editor.type(text).at_cursor("completion", types.CompletionParams).items
    assert [each.label for each in items] == offered
    before = text.partition("|")[0].rpartition("\n")[2]
    for each in items:
        typed = before[each.text_edit.range.start.character :]
        assert each.label.startswith(typed)
        assert before.removesuffix(typed)[-1:] in ("", " ", '"', "(")


@pytest.mark.parametrize(
    ("text", "parameter"),
    [
        ("def f(a, b = 2) {}\nf(t([1, 2]), |", "b = 2"),
        ("def f(a, b = 2) {}\nf(b=1, a=|);", "a"),
        ("def f(a, b) { return a; }\nif (f(1,\n      |) > 2) {}", "b"),
    ],
)
def test_signature_help(editor, text, parameter):
    (form,) = editor.type(text).at_cursor("signature_help", types.SignatureHelpParams).signatures
    assert form.label[slice(*form.parameters[form.active_parameter].label)] == parameter


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("a = 1;\na = 2;\ndef f(a) {}\nprint(a|);", ("main.daph", 0, 0)),
        ("a = 1;\ndef f(a) { return a| + ; }", ("main.daph", 1, 6)),
        ("for (i in 1:2) {}\nfor (i in 1:2) print(|i);", ("main.daph", 1, 5)),
        ('import "lib.daph";\nlib.wid|en([1]);', ("lib.daph", 1, 4)),
        ('import "lib.daph";\nx = lib.wid|en(', ("lib.daph", 1, 4)),
        ('import "lib.daph";\nprint(lib.ra|te);', ("lib.daph", 2, 0)),
        ('import "li|b.daph";', ("lib.daph", 0, 0)),
    ],
)
def test_definition(editor, text, place):
    assert places(editor.type(text).at_cursor("definition", types.DefinitionParams)) == [place]


@pytest.mark.parametrize("with_definition", [False, True])
def test_references_reach_files_that_are_not_open(editor, with_definition):
    editor.type('import "lib.daph";\nwiden = 1;\nf = lib.widen;\nlib.wi|den([widen]);')
    context = types.ReferenceContext(with_definition)
    found = editor.at_cursor("references", types.ReferenceParams, context=context)
    uses = [("main.daph", 2, 4), ("main.daph", 3, 0), ("other.daph", 1, 4)]
    assert places(found) == [("lib.daph", 1, 4)] * with_definition + uses


def test_symbols(editor):
    editor.type('import "lib.daph";\ndef f(a) {\n  b = a +\n}\nc = 1; c = 2;\nd = (')
    found = editor.ask("document_symbol", types.DocumentSymbolParams)
    assert [each.name for each in found] == ['"lib.daph"', "f", "c", "d"]
    assert [each.name for each in found[1].children] == ["a", "b"]
    assert (start(found[1]), found[1].range.end) == ((1, 0), types.Position(3, 1))
