"""Printing, with users' text never read as markup or as terminal commands."""

import re
import shutil
import sys
import textwrap
from collections.abc import Sequence

CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def say(line: str = "", error: bool = False) -> None:
    """Print one line, wrapped between words on a terminal."""
    stream = sys.stderr if error else sys.stdout
    line, encoding = CONTROL.sub(" ", line), stream.encoding or "utf-8"
    if stream.isatty():
        line = textwrap.fill(
            line, shutil.get_terminal_size().columns, break_long_words=False, break_on_hyphens=False
        )
    print(line.encode(encoding, "replace").decode(encoding), file=stream, flush=True)


def show_table(header: Sequence[object], rows: Sequence[Sequence[object]]) -> None:
    """Print a table. Columns that a terminal has no room for go on in another below it."""
    from rich.cells import cell_len

    grid = [[CONTROL.sub(" ", str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*grid, strict=True)]
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else 120
    panels: list[list[int]] = [[0]]
    for column in range(1, len(widths)):
        if len(panels[-1]) > 1 and sum(widths[c] + 2 for c in panels[-1]) + widths[column] > room:
            panels.append([0])
        panels[-1].append(column)
    grid.insert(1, ["-" * width for width in widths])
    for panel in panels:
        for row in grid:
            pads = {c: " " * (widths[c] - cell_len(row[c])) for c in panel}
            say("  ".join(pads[c] + row[c] if c else row[c] + pads[c] for c in panel))
        say()
