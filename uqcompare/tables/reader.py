"""From a file's bytes to a grid of text cells under a header, indexed by line number."""

import csv
import io
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import charset_normalizer
import clevercsv
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from uqcompare._support import limits
from uqcompare._support.errors import InputError, check_choice

T = TypeVar("T")
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
SEPARATORS = [",", ";", "\t", "|", " "]
SPREADSHEETS = {".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"}
HEAD = 100  # records that the layout is worked out from
NUMBER = re.compile(r"[+-]?[\d.,]*\d[\d.,]*([eE][+-]?\d+)?")
TOTAL = re.compile(r"(grand )?(totals?|sum|average|mean):?", re.IGNORECASE)


@dataclass
class Format:
    """What a user says about a file. Whatever is left as None is worked out from the file.

    Args:
        na: More marks for a gap, such as ``"-200"``.
        header: Whether the first full row holds the column names.
        separator: The character between cells.
        decimal: ``"."`` or ``","``.
        day_first: Whether 01/02/2024 is the first of February.
        encoding: Needed only if it is none of UTF-8, UTF-16, UTF-32 and Western European.
        sheet: The name of a workbook's sheet.
    """

    na: Sequence[str] = ()
    header: bool | None = None
    separator: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    encoding: str | None = None
    sheet: str | None = None


def read_cells(source: str | os.PathLike[str], form: Format) -> tuple[pd.DataFrame, str, list[str]]:
    """Read a file, or standard input for ``"-"``: its cells, separator, and what was skipped."""
    data, suffix = _bytes(source), Path(source).suffix.lower()
    if suffix in (".parquet", ".pq"):
        typed = _library(lambda: pd.read_parquet(io.BytesIO(data)), source, "Parquet")
        typed = typed.reset_index(drop=not any(typed.index.names))
        limits.check_table_size(*typed.shape)
        return (
            typed.set_axis(range(1, len(typed) + 1)).rename(columns=lambda n: str(n).strip()),
            "",
            [],
        )
    grid, separator = (
        (_sheet(data, source, form), "") if suffix in SPREADSHEETS else _text(data, source, form)
    )
    limits.check_table_size(*grid.shape)
    grid = grid.fillna("").set_axis(range(1, len(grid) + 1)).apply(lambda cells: cells.str.strip())
    cells, notes = _under_header(grid, form.header)
    return cells, separator, notes


def _bytes(source: str | os.PathLike[str]) -> bytes:
    if source == "-":
        data = sys.stdin.buffer.read(limits.FILE_BYTES + 1)
    elif not os.path.exists(source) or os.path.isdir(source):
        raise InputError(f"There is no file {os.fspath(source)!r}. Check its name and folder.")
    else:
        limits.check_limit(
            os.path.getsize(source),
            limits.FILE_BYTES,
            "bytes in the file",
            "Use a sample of its rows.",
        )
        data = Path(source).read_bytes()
    limits.check_limit(
        len(data), limits.FILE_BYTES, "bytes in the input", "Use a sample of its rows."
    )
    if not data or data.isspace():
        raise InputError(f"{os.fspath(source)!r} is empty.")
    return data


def _library(read: Callable[[], T], source: object, kind: str) -> T:
    try:
        return read()
    except Exception as error:  # each library has its own errors for a damaged file
        raise InputError(f"{source} is not a readable {kind} file: {error}") from error


def _sheet(data: bytes, source: object, form: Format) -> pd.DataFrame:
    sheets = _library(
        lambda: pd.read_excel(
            io.BytesIO(data), None, header=None, dtype=str, keep_default_na=False, engine="calamine"
        ),
        source,
        "spreadsheet",
    )
    filled = {name: sheet for name, sheet in sheets.items() if not sheet.empty}
    if form.sheet is None and len(filled) != 1:
        raise InputError(f"{source} has data on the sheets {list(filled)}. Name one with --sheet.")
    check_choice("sheet", form.sheet or next(iter(filled)), filled)
    return filled[form.sheet or next(iter(filled))]


def _text(data: bytes, source: object, form: Format) -> tuple[pd.DataFrame, str]:
    allowed = [form.encoding] if form.encoding else ENCODINGS
    match = charset_normalizer.from_bytes(data, cp_isolation=allowed, threshold=1.0).best()
    text = str(match or "\0").lstrip("\ufeff")
    if "\0" in text:
        raise InputError(
            f"{source} is not text in {' or '.join(allowed)}. Name its encoding with --encoding, "
            "or give a spreadsheet or Parquet file its usual ending."
        )
    lines = (line for line in io.StringIO(text[:2_000_000], newline=None) if line.strip())
    sample = list(islice(lines, HEAD)) or ["\n"]
    separator = form.separator or _separator(sample)
    if len(separator) != 1 or separator in '"\r\n' or not separator.isascii():
        raise InputError(f"The separator must be one plain character, not {separator!r}.")
    if separator == " " or any(f'{separator} "' in line for line in sample):
        # Outside quotes, drop the spaces that only line the columns up.
        padding = rf'("(?:[^"]|"")*")|(?:^|(?<={re.escape(separator)})) +'
        text, *sample = (re.sub(padding, r"\1", part, flags=re.M) for part in (text, *sample))
    try:
        width = max(map(len, csv.reader(sample, delimiter=separator)))
        limits.check_table_size(text.count("\n"), width)
        return _grid(text, separator, width), separator
    except (pa.ArrowInvalid, csv.Error) as error:
        raise InputError(
            f"{source} is not a table with {separator!r} between its cells: {error}. Look for a "
            "quote that is never closed, or pass --separator."
        ) from error


def _grid(text: str, separator: str, width: int) -> pd.DataFrame:
    """Split text into cells. A short line is filled with empty ones."""
    uneven: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        uneven[row.number - 1] = row.text
        return "skip"

    names = list(map(str, range(width)))
    grid = pyarrow.csv.read_csv(
        pa.py_buffer(text.encode()),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**24),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    ).to_pandas()
    if text.count('"') % 2 and grid[names[-1]].str.contains("\n").any():
        raise csv.Error("a cell runs on over the lines below it")
    if not uneven:
        return grid
    rows = {
        i: next(csv.reader([line], delimiter=separator, strict=True)) for i, line in uneven.items()
    }
    for i, cells in rows.items():
        if any(cell.strip() for cell in cells[width:]):
            raise InputError(
                f"Line {i + 1} has {len(cells)} cells, and the lines above it have {width}. "
                f"Put quotes around any value that holds {separator!r}."
            )
    grid.index = pd.RangeIndex(len(grid) + len(rows)).difference(list(rows))
    filled = [[*cells, *[""] * width][:width] for cells in rows.values()]
    return pd.concat([grid, pd.DataFrame(filled, list(rows), names, dtype="str")]).sort_index()


def _separator(lines: list[str]) -> str:
    """Ask the library to choose among the separators that most lines hold, a space last of all."""
    common = [s for s in SEPARATORS if sum(s in line for line in lines) > 0.6 * len(lines)]
    sample = "".join(lines[: max(3, 20_000 // len(lines[-1]))])  # it is slow on a long one
    candidates = [separator for separator in common if separator != " "] or common or [","]
    dialect = clevercsv.Sniffer().sniff(sample, delimiters=candidates)
    return (dialect and dialect.delimiter) or ","


def _under_header(grid: pd.DataFrame, header: bool | None) -> tuple[pd.DataFrame, list[str]]:
    """Find the header below any title, and drop the lines and columns that hold no data."""
    # Spreadsheets leave runs of another separator at the ends of lines.
    grid.iloc[:, -1] = grid.iloc[:, -1].str.replace(r"^[,;]+$", "", regex=True)
    filled = grid != ""
    grid, filled = (table.loc[filled.any(axis=1), filled.any()] for table in (grid, filled))
    if grid.empty:
        raise InputError("The table has no cells with anything in them.")
    counts = filled.sum(axis=1)
    usual = Counter(counts.iloc[:HEAD][::-1]).most_common(1)[0][0]
    # A header may lack a name for row labels, so it can be one cell short.
    full = (counts >= usual) | ((counts == usual - 1) & ~filled.iloc[:, 0] & (counts > 1))
    first, *later = full.index[full][:2]
    if (
        later
        and grid.loc[first].iloc[0].startswith("#")
        and not any(map(NUMBER.fullmatch, grid.loc[later[0]]))
    ):
        first = later[0]  # a comment that happens to hold as many separators
    titles, names = counts[counts.index < first], grid.loc[first].tolist()
    notes = [f"Skipped {_lines(titles.index)} above the table."] if len(titles) else []

    if header is None and _looks_like_data(names, grid.loc[first:].iloc[1:HEAD]):
        short = f", and line {titles.index[-1]} has too few cells to be one" if len(titles) else ""
        raise InputError(
            f"The table seems to have no header: line {first} holds numbers{short}. Pass "
            "--no-header to name columns column_1, column_2, ..., or --header if those are names."
        )
    beyond = (
        filled.iloc[:, max(i for i, name in enumerate(names) if name) + 1 :].loc[first:].any(axis=1)
    )
    if header is not False and beyond.any():
        raise InputError(
            f"Line {beyond.idxmax()} has more cells than the header has names. Put quotes around "
            "any value that holds the separator, or name every column."
        )
    body = grid.index > first if header is not False else grid.index >= first
    names = _names(names if header is not False else [""] * len(names))
    grid, counts = grid[body].set_axis(names, axis=1), counts[body]
    if grid.empty:
        raise InputError(f"The table has a header on line {first}, but no rows under it.")

    leading = grid.iloc[:, 0]
    repeated = grid.index[leading == names[0]]
    repeated = repeated[(grid.loc[repeated] == names).all(axis=1)]
    alone = leading[(counts == 1) & (usual > 2)]
    captions = alone.index[alone.str.contains(r"^#|[^\W\d]{2}.*\s")]
    total = _totals(grid)
    for lines, what in ((repeated, "the header again"), (captions, "a caption"), (total, "totals")):
        if len(lines):
            notes.append(f"Skipped {_lines(lines)}: {what}.")
    return grid.drop(index=[*repeated, *captions, *total]), notes


def _totals(grid: pd.DataFrame) -> pd.Index:
    """The last lines, if they sum the others up. "Average" may also be an ordinary label."""
    leading = grid.iloc[:, 0]
    lines: list[int] = []
    among_labels = not any(character.isdigit() for character in leading.iloc[0])
    for line, label in leading.iloc[:0:-1].head(3).items():
        doubtful = among_labels and "total" not in label.lower() and (grid.loc[line] != "").all()
        if not TOTAL.fullmatch(label) or (leading == label).sum() > 1:
            break
        if (
            lines
            or not doubtful
            or leading.loc[:line].tail(3).str.fullmatch("(?i)(grand )?totals?:?").any()
        ):
            lines.append(line)
    return pd.Index(lines[::-1])


def _looks_like_data(names: list[str], body: pd.DataFrame) -> bool:
    numeric = [i for i, name in enumerate(names) if NUMBER.fullmatch(name)]
    if len(numeric) > 1 and [names[i] for i in numeric] == [str(i) for i in range(len(numeric))]:
        return False  # the names that pandas gives to an array's columns
    number_columns = sum(any(map(NUMBER.fullmatch, cells)) for cells in body.T.to_numpy())
    return len(numeric) > number_columns / 2


def _names(cells: list[str]) -> list[str]:
    names = [" ".join(cell.split()) or f"column_{i + 1}" for i, cell in enumerate(cells)]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Two columns are named {twice[0]!r}. Rename or remove one.")
    return names


def _lines(numbers: pd.Index) -> str:
    listed = ", ".join(map(str, numbers[:5])) + (", ..." if len(numbers) > 5 else "")
    return f"line{'s' * (len(numbers) > 1)} {listed}"
