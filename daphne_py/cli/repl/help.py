"""What `:help` and `:vars` say."""

import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from itertools import takewhile
from typing import Any, NamedTuple, Protocol

from daphne_py.builtins import FAMILIES
from daphne_py.builtins.calling.declaration import Builtin
from daphne_py.builtins.calling.signature import Signature
from daphne_py.cli.repl.echo import summary, table
from daphne_py.diagnostics import DaphneError, spelling_hint
from daphne_py.interpreter import Interpreter
from daphne_py.resolve.checker import under_prefix
from daphne_py.resolve.habits import habit_hint
from daphne_py.resolve.program import Functions, UserFunction

COMMANDS = {
    "help": ("[NAME]", "list the builtins, or describe a function, variable or import"),
    "vars": ("", "list the variables and functions"),
    "load": ("FILE [name=value ...]", "run a script, and keep what it defines"),
    "time": ("STATEMENT", "run a statement, and show how long it took"),
    "reset": ("", "forget all variables and functions"),
    "quit": ("", "leave, as Ctrl-D does"),
}
_KEYS = """\
Enter runs finished input, whose last `;` is optional. Alt-Enter adds a line.
Tab completes, Ctrl-R searches the history, and Ctrl-C drops the input or stops a run."""


class Namespace(Protocol):
    """The names that can be used: in an interpreter, or at a place in an editor's script."""

    def __iter__(self) -> Iterator[str]: ...

    def __contains__(self, name: object) -> bool: ...

    def peek(self, name: str) -> Any: ...

    def user_functions(self) -> Functions: ...

    def builtins(self) -> Mapping[str, Builtin]: ...


class Form(NamedTuple):
    """One way to call a function."""

    signature: Signature
    heading: str
    help: str


def forms(namespace: Namespace, name: str) -> list[Form]:
    """Of what a call of this name means: a user function hides a builtin."""
    if overloads := namespace.user_functions().get(name):
        return [Form(f.signature, f"def {f.signature.text}", _comment(f)) for f in overloads]
    builtin = namespace.builtins().get(name)
    found = builtin.forms if builtin else ()
    return [Form(f.signature, f.signature.text, inspect.cleandoc(f.doc)) for f in found]


def overview(interpreter: Interpreter, width: int) -> str:
    parts = [table([(f":{name} {takes}", does) for name, (takes, does) in COMMANDS.items()]), _KEYS]
    for family in FAMILIES:
        builtins = interpreter.builtins().values()
        names = " ".join(b.name for b in builtins if b.function.__module__ == family.__name__)
        title = (family.__doc__ or "").partition("\n")[0]
        parts.append(f"{title}\n{textwrap.indent(textwrap.fill(names, max(20, width - 2)), '  ')}")
    return "\n\n".join(parts)


def description(interpreter: Interpreter, name: str) -> str:
    functions, builtins = interpreter.user_functions(), interpreter.builtins()
    parts = [f"{name}: {', '.join(summary(interpreter.peek(name)))}"] if name in interpreter else []
    parts += [_documented(form.heading, form.help) for form in forms(interpreter, name)]
    parts += filter(None, [imported_file(functions, name)])
    if not parts and (command := name.removeprefix(":")) in COMMANDS:
        takes, does = COMMANDS[command]
        return _documented(f":{command} {takes}".rstrip(), does)
    if not parts:
        hint = habit_hint(name) or spelling_hint(name, [*interpreter, *functions, *builtins])
        raise DaphneError("unknown-name", f"there is no function or variable `{name}`", hint=hint)
    return "\n".join(parts)


def listing(interpreter: Interpreter) -> str:
    variables = table([(name, *summary(interpreter.peek(name))) for name in sorted(interpreter)])
    functions = _headings(interpreter.user_functions())
    return "\n".join(filter(None, [variables, *functions])) or "no variables or functions"


def _headings(functions: Functions) -> list[str]:
    return [
        f"def {name}{function.signature.text.removeprefix(function.node.name)}"
        for name, overloads in sorted(functions.items())
        for function in overloads
    ]


def imported_file(functions: Functions, prefix: str) -> str:
    """The comment that opens the file, where layers give their shapes, and its functions."""
    members = {each: functions[each] for each in functions if under_prefix(each, prefix)}
    if not members:
        return ""
    text = next(iter(members.values()))[0].node.span.source.text
    opening = "\n".join(_comment_lines(text.split("\n")))
    return "\n".join([_documented(f"import `{prefix}`", opening), *_headings(members)])


def _documented(heading: str, text: str) -> str:
    return f"{heading}\n{textwrap.indent(text, '    ')}".rstrip()


def _comment(function: UserFunction) -> str:
    """The comment lines directly above a definition."""
    span = function.node.span
    above = span.source.text[: span.start].split("\n")[:-1]
    return "\n".join(reversed(_comment_lines(reversed(above))))


def _comment_lines(lines: Iterable[str]) -> list[str]:
    """Their text, up to the first line that is no comment."""
    matches = (re.match(r"\s*(?:#+|//+) ?(.*)", line) for line in lines)
    return [match[1] for match in takewhile(bool, matches) if match]
