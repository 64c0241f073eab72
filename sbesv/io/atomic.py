"""Writing files so that one that exists is complete."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sbesv.errors import UserError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a temporary name beside `path`, and rename it to `path` once the block has succeeded."""
    if path.exists() and not path.is_file():  # /dev/stdout, /dev/null and pipes are written, not replaced.
        yield path
        return
    target = path.resolve()
    temporary = target.with_name(f".{target.name[:50]}.{os.urandom(6).hex()}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        temporary.replace(target)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(temporary), str(target.parent)):
            raise
        raise UserError(f"{path}: cannot be written: {os.strerror(error.errno)}") from error
    finally:
        if temporary.exists():
            temporary.unlink()


def write_lines(path: Path, lines: Iterable[str]) -> None:
    """Write a UTF-8 text file, one line an item."""
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(f"{line}\n" for line in lines)
