"""Text files as people save them: any line ending, a UTF-8 mark, tabs, blank lines and stray spaces."""

from collections.abc import Iterator
from pathlib import Path

from sbesv.errors import UserError


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Each line that is not blank, stripped, with its number from 1."""
    try:
        with path.open(encoding="utf-8") as file:
            for number, line in enumerate(file, 1):
                if "\0" in line:  # UTF-16 without its mark, or a binary file.
                    raise UnicodeError
                if line := line.lstrip("\ufeff").strip():  # Files joined by cat have marks inside.
                    yield number, line
    except UnicodeError as error:
        raise UserError(
            f"{path}: is not UTF-8 text; save it as UTF-8, or check the order of the arguments"
        ) from error
