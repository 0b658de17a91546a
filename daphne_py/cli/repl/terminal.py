"""The REPL on a terminal: the prompt, its keys and its loop."""

import io
import os
import re
from itertools import count

from prompt_toolkit import PromptSession
from prompt_toolkit.application import create_app_session, get_app
from prompt_toolkit.auto_suggest import AutoSuggestFromHistory
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.enums import DEFAULT_BUFFER
from prompt_toolkit.filters import Condition, has_completions, has_focus, is_done, to_filter
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import ConditionalContainer, FormattedTextControl, HSplit, Window
from prompt_toolkit.lexers import PygmentsLexer
from prompt_toolkit.output import Output, create_output
from prompt_toolkit.styles import Style
from prompt_toolkit.utils import is_dumb_terminal

import daphne_py
from daphne_kernels.system import interruptible
from daphne_py.cli.repl.completion import ShellCompleter, signature_hint
from daphne_py.cli.repl.history import PrivateHistory
from daphne_py.cli.repl.input import Entry, entries, is_unfinished, may_take_else, scan
from daphne_py.cli.repl.shell import Shell, tell
from daphne_py.highlighting import DaphneLexer

_PROMPT, _CONTINUATION, _INDENT = "daph> ", " ...> ", "    "
_BUSY = "; the kernel finishes in the background, and the next may wait for it"
# The terminal's own colours, which suit its background.
_STYLE = {
    "prompt": "ansigreen bold",
    "prompt-continuation": "ansigreen",
    "hint": "ansibrightblack",
    "parameter": "ansidefault bold underline",
    "pygments.keyword": "ansimagenta",
    "pygments.keyword.type": "ansiyellow",
    "pygments.name.builtin": "ansiblue",
    "pygments.name.function": "bold",
    "pygments.literal.number": "ansicyan",
    "pygments.literal.string": "ansigreen",
    "pygments.comment": "ansibrightblack italic",
}


def converse(shell: Shell) -> None:
    # With stdout redirected, the prompt goes to stderr.
    output = create_output(always_prefer_tty=True)
    with create_app_session(output=output):
        session = _session(shell)
        tell(f"daphpy {daphne_py.__version__}. Type :help for help, Ctrl-D to leave.")
        numbers = count(1)
        while not shell.has_quit:
            try:
                _start_line(output)
                if (text := session.prompt()).strip():
                    _run(shell, text, f"<input {next(numbers)}>")
            except KeyboardInterrupt:
                continue
            except EOFError:
                return


def _run(shell: Shell, text: str, name: str) -> None:
    try:
        for entry in _entries(text):
            # The rest of a pasted block would build on what failed.
            if shell.execute(entry, name) or shell.has_quit:
                return
    except KeyboardInterrupt:
        tell(f"\ninterrupted{_BUSY * interruptible.still_running()}")


def _entries(text: str) -> list[Entry]:
    return list(entries(io.StringIO(text, newline=None)))


def _start_line(output: Output) -> None:
    """Keep output that lacks a line end: a line's worth of spaces wraps only after some text."""
    if not is_dumb_terminal() and os.name == "posix":
        output.write_raw(" " * output.get_size().columns + "\r")
        output.flush()


def _session(shell: Shell) -> PromptSession[str]:
    session: PromptSession[str] = PromptSession(
        _PROMPT,
        multiline=True,
        prompt_continuation=_CONTINUATION,
        lexer=PygmentsLexer(DaphneLexer),
        style=Style.from_dict(_STYLE),
        include_default_pygments_style=False,
        history=PrivateHistory(),
        enable_history_search=True,
        enable_suspend=True,
        auto_suggest=AutoSuggestFromHistory(),
        completer=ShellCompleter(shell),
        complete_while_typing=False,
        key_bindings=_keys(),
    )

    def hint() -> StyleAndTextTuples:
        document = session.default_buffer.document
        on_new_line = document.on_last_line and not document.current_line.strip()
        if on_new_line and may_take_else(_last_entry(document.text)):
            return [("", "Type `else`, or press Enter to run.")]
        return signature_hint(shell.interpreter, document.text_before_cursor)

    # Directly below the input, where a toolbar would be at the far end of the screen.
    below = Window(FormattedTextControl(hint), style="class:hint", wrap_lines=True)
    session.layout.current_window.dont_extend_height = to_filter(True)
    session.layout.container = HSplit(
        [session.layout.container, ConditionalContainer(below, ~is_done & ~has_completions)]
    )
    return session


def _last_entry(text: str) -> str:
    return found[-1].text if (found := _entries(text)) else ""


def _is_ready(text: str, more_keys_wait: bool) -> bool:
    last = _last_entry(text)
    if is_unfinished(last):
        # Two empty lines give up and show what is missing, unless they are part of a paste.
        return not more_keys_wait and re.search(r"\n *\n *\Z", text) is not None
    return not may_take_else(last) or not text.rpartition("\n")[2].strip()


def _add_line(buffer: Buffer) -> None:
    tokens, opener = scan(buffer.document.text_before_cursor)
    depth = sum((token in ("(", "[", "{")) - (token in (")", "]", "}")) for token in tokens)
    buffer.insert_text("\n" + ("" if opener else _INDENT * depth))


def _keys() -> KeyBindings:
    keys, editing = KeyBindings(), has_focus(DEFAULT_BUFFER)

    @Condition
    def in_margin() -> bool:
        document = get_app().current_buffer.document
        blank = not document.current_line_before_cursor.strip()
        return blank and document.cursor_position_row > 0

    @keys.add("enter", filter=editing)
    def run_or_go_on(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        more_keys_wait = bool(event.app.key_processor.input_queue)
        if buffer.complete_state and buffer.complete_state.current_completion:
            buffer.complete_state = None
        elif buffer.document.on_last_line and _is_ready(buffer.text, more_keys_wait):
            buffer.text = buffer.text.rstrip()
            buffer.validate_and_handle()
        else:
            _add_line(buffer)

    @keys.add("escape", "enter", filter=editing)
    def add_line(event: KeyPressEvent) -> None:
        _add_line(event.current_buffer)

    @keys.add("tab", filter=editing & in_margin)
    def indent(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text(_INDENT)

    @keys.add("}", filter=editing & in_margin)
    def close_block(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        before = buffer.document.text_before_cursor
        if before.endswith(_INDENT) and not scan(before)[1]:
            buffer.delete_before_cursor(len(_INDENT))
        buffer.insert_text("}")

    return keys
