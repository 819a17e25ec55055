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
from typing import TypeVar

import charset_normalizer
import clevercsv
import pandas as pd

from uqcompare import limits
from uqcompare.errors import InputError, check_choice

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
    if not data.strip():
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
            f"{source} is not text in {' or '.join(allowed)}. Name its encoding with --encoding, or "
            "give a spreadsheet or Parquet file its usual ending."
        )
    lines = (line for line in io.StringIO(text[:2_000_000], newline=None) if line.strip())
    sample = list(islice(lines, HEAD))
    separator = form.separator or _separator(sample)
    try:
        width = max(map(len, csv.reader(sample, delimiter=separator, skipinitialspace=True)))
        limits.check_table_size(text.count("\n"), width)
        grid = pd.read_csv(
            io.StringIO(text, newline=None), sep=separator, names=range(width), dtype=str,
            na_filter=False, skip_blank_lines=False, skipinitialspace=True,
        )  # fmt: skip
    except (pd.errors.ParserError, csv.Error, TypeError) as error:
        raise InputError(
            f"{source} is not a table with {separator!r} between its cells: "
            f"{str(error).split('error: ')[-1].strip()}. Mend that line, or pass --separator."
        ) from error
    return grid, separator


def _separator(lines: list[str]) -> str:
    """Ask the library, with the sample cut to a size that it handles quickly."""
    sample = "".join(lines[: max(3, 20_000 // len(lines[-1]))])
    dialect = clevercsv.Sniffer().sniff(sample, delimiters=SEPARATORS)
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
    first = (full & ~grid.iloc[:, 0].str.match("# ")).idxmax()
    titles, names = counts[counts.index < first], grid.loc[first].tolist()
    notes = [f"Skipped {_lines(titles.index)} above the table."] if len(titles) else []

    if header is None and _looks_like_data(names, grid.loc[first:].iloc[1:HEAD]):
        short = f", and line {titles.index[-1]} has too few cells to be one" if len(titles) else ""
        raise InputError(
            f"The table seems to have no header: line {first} holds numbers{short}. Pass "
            "--no-header to call the columns column_1, column_2, ..., or --header if those are names."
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
    total = leading.index[-1:][
        [bool(TOTAL.fullmatch(leading.iloc[-1])) and (leading == leading.iloc[-1]).sum() == 1]
    ]
    for lines, what in ((repeated, "the header again"), (captions, "a caption"), (total, "totals")):
        if len(lines):
            notes.append(f"Skipped {_lines(lines)}: {what}.")
    return grid.drop(index=[*repeated, *captions, *total]), notes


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
