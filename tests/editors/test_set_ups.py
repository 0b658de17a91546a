"""The files and the settings that editors are given."""

import json
import re
import sys
import tomllib
from pathlib import Path

from daphne_py.cli.main import main
from daphne_py.textmate import grammar_text

ROOT = Path(__file__).parents[2]
EXTENSION = ROOT / "editors/vscode"


def test_the_extension_has_the_current_grammar():
    (grammar,) = json.loads((EXTENSION / "package.json").read_bytes())["contributes"]["grammars"]
    assert (EXTENSION / grammar["path"]).read_text("utf-8") == grammar_text(), "run `make docs`"


def test_helix_is_given_the_server_for_scripts():
    (block,) = re.findall(r"(?s)```toml\n(.*?)```", (ROOT / "docs/editors.md").read_text("utf-8"))
    settings = tomllib.loads(block)
    (name,) = settings["language"][0]["language-servers"]
    assert settings["language-server"][name] == {"command": "daphpy", "args": ["lsp"]}


def test_without_pygls_the_command_names_the_extra(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "pygls", None)
    assert main(["lsp"]) == 1
    assert "daphpy[lsp]" in capsys.readouterr().err
