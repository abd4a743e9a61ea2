"""The `env` file of a data directory, which both `up` and the user write.

`up` replaces the lines that it generated on its previous start, and preserves every other line.
"""

import io
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from dotenv.parser import Binding, parse_stream

from clonespot.errors import UserError

# The variables of an `env` file whose generated lines `state.json` does not record.
_CONNECTION_VARIABLES = frozenset(
    f"CLONESPOT_{name}"
    for name in (
        *("URL", "API_KEY", "DATABASE_URL", "REDIS_URL", "STORAGE_URL"),
        *("WEBHOOK_SECRET", "FLOWER_AUTH"),
    )
)


class EnvFile:
    """A parsed `env` file, split into the user's lines and the generated ones."""

    def __init__(self, path: Path, generated_lines: Sequence[str] | None) -> None:
        """Read `path`, which may be missing. `generated_lines` is None if none were recorded."""
        self._path = path
        self._user_bindings: list[Binding] = []
        self.generated_variables: dict[str, str] = {}
        unmatched_lines = set(generated_lines or ())
        for binding in parse_stream(io.StringIO(self._read_text())):
            line = binding.original.string.strip()
            if line in unmatched_lines or (
                generated_lines is None and binding.key in _CONNECTION_VARIABLES
            ):
                unmatched_lines.discard(line)  # a second, identical line is the user's
                self.generated_variables |= _to_variables([binding])
            else:
                self._user_bindings.append(binding)
        self.user_variables = _to_variables(self._user_bindings)

    def warn_about_unparsed_lines(self) -> None:
        for binding in self._user_bindings:
            if binding.error or (binding.key and binding.value is None):
                # The parser attributes preceding blank lines to the binding.
                text = binding.original.string
                line_number = binding.original.line + text.removesuffix(text.lstrip()).count("\n")
                message = f"line {line_number} of {self._path} is not NAME=VALUE; `up` ignores it"
                print(f"warning: {message}", file=sys.stderr)

    def render(self, variables: Mapping[str, str]) -> tuple[str, list[str]]:
        """Return the file's new text and its generated lines.

        The generated lines come last, so a shell that sources the file gets `variables`.
        """
        user_text = "".join(binding.original.string for binding in self._user_bindings)
        final_user_lines = {
            binding.key: binding.original.string.strip() for binding in self._user_bindings
        }
        generated_lines = [
            line
            for name, value in variables.items()
            if (line := f"{name}={shlex.quote(value)}") != final_user_lines.get(name)
        ]
        lines = [user_text.rstrip("\n"), *generated_lines] if user_text.strip() else generated_lines
        return "\n".join(lines) + "\n", generated_lines

    def _read_text(self) -> str:
        try:
            return self._path.read_text(encoding="utf-8-sig")
        except FileNotFoundError:
            return ""
        except UnicodeDecodeError as error:
            raise UserError(f"{self._path} must be saved as UTF-8: {error}") from None


def _to_variables(bindings: Sequence[Binding]) -> dict[str, str]:
    return {
        binding.key: binding.value
        for binding in bindings
        if binding.key and binding.value is not None
    }
