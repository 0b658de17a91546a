"""What was typed in earlier sessions."""

import os
from contextlib import suppress
from pathlib import Path

import platformdirs
from prompt_toolkit.history import FileHistory


class PrivateHistory(FileHistory):
    """In a file that only its owner can read. If that is out of reach, it lasts one session."""

    def __init__(self) -> None:
        chosen = os.environ.get("DAPHPY_HISTORY")
        self._path = Path(chosen or platformdirs.user_data_path("daphpy", False) / "history")
        super().__init__(self._path)

    def load_history_strings(self) -> list[str]:
        try:
            return list(super().load_history_strings())
        except OSError:
            return []

    def store_string(self, string: str) -> None:
        with suppress(OSError, UnicodeError):
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._path.touch(0o600)
            super().store_string(string)
