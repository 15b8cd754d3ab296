"""The one parser of the magics' lines."""

import argparse
import shlex
from typing import Any, NoReturn

from ..records.errors import RayLabError, closest


class MagicParser(argparse.ArgumentParser):
    """Reads a line as a shell would, and raises `RayLabError` for a mistake in it."""

    def __init__(self, name: str, description: str) -> None:
        super().__init__(name, description=description, add_help=False, allow_abbrev=False)
        self._flags: list[str] = []

    def add_argument(self, *names: str, **options: Any) -> argparse.Action:
        self._flags += [name for name in names if name.startswith("-")]
        return super().add_argument(*names, **options)

    def error(self, message: str) -> NoReturn:
        raise self._mistake(f"{self.prog}: {message}.")

    def read(self, line: str) -> argparse.Namespace:
        options, others = self.parse_known_intermixed_args(self.split(line))
        if others:
            self._reject(others[0])
        return options

    def read_with_script(self, line: str) -> argparse.Namespace:
        """For a parser with the argument `script`. What else follows that is put in `arguments`."""
        words = self.split(line)
        end = words.index("--") if "--" in words else len(words)
        options, others = self.parse_known_args(words[:end])
        if others and words.index(others[0]) < words.index(options.script):
            self._reject(others[0])
        options.arguments = [*others, *words[end + 1 :]]
        return options

    def split(self, line: str) -> list[str]:
        """As in a shell, `#` begins a comment only at the start of a word."""
        lexer, words = shlex.shlex(line, posix=True), []
        lexer.whitespace_split, lexer.commenters = True, ""
        try:
            while not line[lexer.instream.tell() :].lstrip().startswith("#"):  # type: ignore[attr-defined]
                if (word := lexer.get_token()) is None:
                    break
                words.append(word)
        except ValueError as error:
            self.error(str(error))
        return words

    def _reject(self, word: str) -> NoReturn:
        guess = f" Did you mean {match}?" if (match := closest(word, self._flags)) else ""
        raise self._mistake(f"{self.prog} doesn't take {word}.{guess}")

    def _mistake(self, message: str) -> RayLabError:
        usage = " ".join(self.format_usage().split()[1:])
        return RayLabError("bad_request", message, f"Usage: {usage}")
