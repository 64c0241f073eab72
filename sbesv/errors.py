"""The one exception that users see, and the wording that its messages share."""

from collections import Counter
from collections.abc import Collection
from itertools import islice


class UserError(Exception):
    """A mistake that the user can mend. The message names the file, the item, the cause and the remedy."""


def counted(items: Collection[object], noun: str) -> str:
    """A count with examples, such as '5 ids (a, b, c, ...)'."""
    shown = ", ".join(str(item) for item in islice(items, 3)) + (", ..." if len(items) > 3 else "")
    return f"{len(items)} {noun}{'' if len(items) == 1 else 's'} ({shown})"


def require_unique(ids: Collection[str], source: object) -> None:
    """Refuse ids that occur more than once in `source`."""
    if len(set(ids)) < len(ids):
        repeated = [name for name, count in Counter(ids).items() if count > 1]
        raise UserError(f"{source}: {counted(repeated, 'duplicate id')}; give each item its own id")
