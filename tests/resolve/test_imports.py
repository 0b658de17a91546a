import pytest

import daphne_py as dp
from script_cases import error_of, output_of


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(contents):
        for name, text in contents.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return write


def test_an_import_runs_the_file_and_prefixes_its_names(files):
    files({"lib/tools.daph": 'print("loaded"); k = 3; def f(x) { return x + 1; }'})
    script = 'import "lib/tools.daph"; print(tools.f(tools.k)); tools.k = 0; print(tools.k);'
    assert output_of(script) == "loaded\n4\n0\n"
    assert output_of('import "lib/tools.daph" as "u"; print(u.k);') == "loaded\n3\n"


def test_paths_are_relative_to_the_importer_and_imports_are_not_passed_on(files):
    files(
        {
            "lib/a.daph": 'import "b.daph"; def f() { return b.g(); }',
            "lib/b.daph": "def g() { return 5; }",
        }
    )
    assert output_of('import "lib/a.daph"; print(a.f());') == "5\n"
    assert error_of('import "lib/a.daph"; print(b.g());').code == "unknown-name"
    assert error_of('import "lib/a.daph"; print(a.b.g());').code == "unknown-name"


def test_a_link_to_itself_gives_a_message(files, tmp_path):
    (tmp_path / "loop.daph").symlink_to("loop.daph")
    assert error_of('import "loop.daph";').code == "import"
    assert dp.Interpreter().check('X = readMatrix("loop.daph");') == []


def test_a_second_file_of_one_name_gets_its_folder_as_prefix(files):
    files({"one/a.daph": "x = 1;", "two/a.daph": "x = 2;"})
    script = 'import "one/a.daph"; import "two/a.daph"; print(a.x + "" + two.a.x);'
    assert output_of(script) == "12\n"


def test_configured_folders_and_libraries(files):
    files({"far/a.daph": "x = 1;", "lib/b.daph": "x = 2;", "lib/notes.txt": "not a script"})
    paths = {"default_dirs": ["far"], "algos": ["lib"]}
    script = 'import "a.daph"; import "algos"; print(a.x + algos.b.x);'
    assert output_of(script, import_paths=paths) == "3\n"
    files({"a.daph": "x = 0;"})
    assert "ambiguous" in error_of(script, import_paths=paths).message


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ('import "gone.daph";', "cannot find gone.daph"),
        ('import "a.daph"; import "a.daph" as "again";', "already imported"),
        ('import "a.daph"; import "b.daph" as "a";', "already belongs"),
        ('import "ping.daph";', "ping.daph -> pong.daph -> ping.daph"),
        ('import "self.daph";', "self.daph -> self.daph"),
        (f'import "{"x" * 5000}";', "cannot "),  # "import", or from Python 3.14 on "find"
    ],
    ids=["missing", "twice", "alias", "cycle", "itself", "long name"],
)
def test_refused_imports(files, script, complaint):
    files(
        {
            "a.daph": "",
            "b.daph": "",
            "ping.daph": 'import "pong.daph";',
            "pong.daph": 'import "ping.daph";',
            "self.daph": 'import "self.daph";',
        }
    )
    error = error_of(script)
    assert (error.code, error.at_run_time) == ("import", False)
    assert complaint in error.message


@pytest.mark.parametrize("mistake", ["x = ;", "x = y;", "x = 1 / 0;"])
def test_an_error_in_an_import_shows_the_way_there(files, mistake):
    files({"outer.daph": '\nimport "inner.daph";', "inner.daph": "\n\n" + mistake})
    error = error_of('import "outer.daph";')
    assert (error.file, error.line) == ("inner.daph", 3)
    assert str(error).endswith("imported at outer.daph:2:8\n  = imported at <script>:1:8")


def test_importing_again_in_a_later_run_replaces_the_names(files):
    interpreter = dp.Interpreter()
    files({"m.daph": "old = 1; def f() { return 1; }"})
    interpreter.run('import "m.daph"; def g() { return m.f(); }')
    files({"m.daph": "new = 2; def f() { return 2; }"})
    interpreter.run('import "m.daph";')
    assert dict(interpreter) == {"m.new": 2}
    assert interpreter.eval("g()") == 2
