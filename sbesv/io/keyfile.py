"""Key files."""

from pathlib import Path

_OPENING = b'{"kind": "key"'


def is_key_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_OPENING)) == _OPENING
