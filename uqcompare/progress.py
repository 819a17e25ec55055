"""Progress bars that show on a terminal and nowhere else."""

import sys
import time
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
) -> Iterator[T]:
    """Yield the items, with a bar once they have taken ``delay`` seconds."""
    if _hidden.get() or not (sys.stderr and sys.stderr.isatty()):
        yield from items
        return
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True)
    task = bar.add_task(description, total=total)
    start = time.monotonic()
    try:
        if not delay:
            bar.start()
        for item in items:
            with hidden():
                yield item
            bar.advance(task)
            if time.monotonic() - start > delay:
                bar.start()
    finally:
        if bar.live.is_started:
            bar.stop()
