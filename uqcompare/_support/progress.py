"""Progress bars that show on a terminal and nowhere else."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
_hidden: ContextVar[bool] = ContextVar("hidden", default=False)


@contextmanager
def hidden() -> Iterator[None]:
    """Show no bar for the work inside, because an outer bar stands for it."""
    token = _hidden.set(True)
    try:
        yield
    finally:
        _hidden.reset(token)


def track(
    items: Iterable[T], description: str, total: int | None = None, delay: float = 1.0
) -> Iterable[T]:
    """Go through the items, with a bar once they have taken ``delay`` seconds."""
    if _hidden.get() or not (sys.stderr and sys.stderr.isatty()):
        return items
    from tqdm import tqdm

    return tqdm(items, description, total, leave=False, delay=delay)
