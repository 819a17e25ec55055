"""A table that has been read, whose columns become numbers, dates or labels when asked for."""

import os
import unicodedata
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from uqcompare._support.arrays import Array
from uqcompare._support.errors import InputError, check_choice, unknown
from uqcompare.data.features import mostly_numbers
from uqcompare.tables import values
from uqcompare.tables.reader import Format, read_cells

GAPS = ["", "?", "na", "n/a", "n.a.", "nan", "null", "<na>", "nat", "#n/a", "\\n"]
# These could be labels, so they are gaps only among numbers and dates.
NUMBER_GAPS = [
    "-",
    "--",
    "–",
    "—",
    ".",
    "none",
    "nil",
    "missing",
    "#div/0!",
    "#value!",
    "#num!",
    "#ref!",
]
SAMPLE = 2000  # distinct values that a column's kind and spelling are judged by


@dataclass
class Table:
    """The cells of a file, indexed by line number.

    Attributes:
        notes: What was skipped or decided while reading.
        usual_decimal: The mark to assume where the file's own numbers leave it open.
    """

    cells: pd.DataFrame
    format: Format
    separator: str
    notes: list[str] = field(default_factory=list)
    usual_decimal: str | None = None

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def names(self) -> list[str]:
        """The column names."""
        return list(self.cells.columns)

    def find(self, name: str) -> str:
        """The column with this name, in any letter case or spacing if that leaves no doubt."""
        if name in self.cells:
            return name
        matches = [column for column in self.names if folded(column) == folded(name)]
        if len(matches) != 1:
            raise unknown("column", name, self.names)
        return matches[0]

    def frame(self) -> pd.DataFrame:
        """Every column, each as the kind that it seems to be."""
        return pd.DataFrame({name: self.column(name) for name in self.names})

    def column(self, name: str, kind: str | None = None) -> pd.Series:
        """One column as ``"number"``, ``"date"`` or ``"category"``; by default what it seems.

        ``"label"`` is a category in which ``NA`` and the like are labels, and not gaps.
        """
        cells = self.cells[name]
        if (
            not pd.api.types.is_string_dtype(cells.dtype)
            or pd.api.types.infer_dtype(cells) != "string"
        ):
            return self._typed(cells, kind)
        cells = cells.astype("str")
        if kind in (None, "number") and (plain := self._plain_numbers(cells)) is not None:
            return self._without_marked(plain)
        codes, distinct = pd.factorize(cells.fillna(""))
        texts = pd.Series(distinct).str.strip()
        lower = texts.str.lower()
        gaps = [""] if kind == "label" else GAPS
        texts = texts.mask(lower.isin([*gaps, *(mark.strip().lower() for mark in self.format.na)]))
        quantities = texts.mask(lower.isin(NUMBER_GAPS)).dropna()
        rows = np.bincount(codes)[quantities.index]
        parsed = (
            None
            if kind in ("category", "label")
            else self._quantities(name, quantities, rows, kind)
        )
        if parsed is None:
            # A leading apostrophe is how text that looks like a formula is kept as text.
            labels = texts.str.replace(r"^'([=+@-])", r"\1", regex=True)
            return labels.take(codes).set_axis(cells.index).rename(name).astype("category")
        if parsed.isna().any():
            stray = quantities[parsed.isna()].iloc[0]
            line = (cells.str.strip() == stray).idxmax()
            what = "dates" if parsed.dtype.kind == "M" else "numbers"
            raise InputError(
                f"Column {name!r} holds {what}, but line {line} has {stray[:60]!r}. Mend that "
                "cell, mark it as a gap with --na, or name the column in --category or --drop."
            )
        return self._without_marked(parsed.reindex(codes).set_axis(cells.index).rename(name))

    def _typed(self, cells: pd.Series, kind: str | None) -> pd.Series:
        """A Parquet column, which knows its own type."""
        inferred = pd.api.types.infer_dtype(cells)
        if inferred in ("datetime64", "datetime", "date"):
            return pd.to_datetime(cells)
        if kind not in ("category", "label") and inferred in (
            "floating",
            "integer",
            "decimal",
            "empty",
        ):
            return self._without_marked(cells.astype("float64"))
        return cells.astype("str").astype("category")

    def _plain_numbers(self, cells: pd.Series) -> pd.Series | None:
        """The quick way, for a column that is written as programs write numbers."""
        if self.format.decimal == "," or (not self.format.decimal and self._may_use_commas):
            return None
        texts = pa.array(cells)
        try:
            parsed = compute.if_else(compute.equal(texts, ""), None, texts).cast(pa.float64())
        except pa.ArrowInvalid:
            return None
        return pd.Series(parsed.to_numpy(zero_copy_only=False), cells.index, name=cells.name)

    def _quantities(
        self, name: str, texts: pd.Series, rows: Array, kind: str | None
    ) -> pd.Series | None:
        """Parse distinct texts as dates, times or numbers; None if they are labels."""
        sample = texts.iloc[:SAMPLE]
        times = values.hours(sample).notna().mean() > 0.9
        if kind == "date" or (kind is None and not times and values.is_date(sample).mean() > 0.6):
            return values.dates(texts, self._day_first(name, texts))
        if times:
            return values.hours(texts)
        either = values.numbers(sample, ".").fillna(values.numbers(sample, ","))
        is_number, rows = either.notna().to_numpy(), rows[:SAMPLE]
        if kind is None and not mostly_numbers(is_number, rows):
            if rows[is_number].sum() > rows.sum() / 2:
                word = sample[~is_number].iloc[0]
                self.notes.append(f"Read {name} as categories: it has {word!r} among its numbers.")
            return None
        return values.numbers(texts, self._decimal(name, sample))

    def _decimal(self, name: str, texts: pd.Series) -> str:
        if self.format.decimal:
            return self.format.decimal
        for votes in (values.decimal_votes(texts), self._decimal_votes):
            if any(votes.values()):
                mark = max(votes, key=votes.__getitem__)
                self.usual_decimal = self.usual_decimal or mark
                return mark
        if self.usual_decimal:
            return self.usual_decimal
        doubtful = texts[texts.str.contains(r"\d[.,]\d" if self.separator == ";" else r"\d,\d")]
        if len(doubtful):
            raise InputError(
                f"Column {name!r} has {doubtful.iloc[0]!r}, where the mark may be for decimals or "
                "for thousands. Say which is the decimal mark with --decimal . or --decimal ,"
            )
        return "."

    @cached_property
    def _may_use_commas(self) -> bool:
        """Whether there is any sign that 1.688 could mean 1688 in this file."""
        if self.separator == ";" or self.usual_decimal == ",":
            return True
        return values.decimal_votes(self._head[self._head.str.contains(",", regex=False)])[","] > 0

    @cached_property
    def _decimal_votes(self) -> dict[str, int]:
        return values.decimal_votes(self._head)

    @cached_property
    def _head(self) -> pd.Series:
        """The cells of the first rows, end to end."""
        return pd.Series(self.cells.iloc[:200].to_numpy().ravel()).astype("str")

    def _day_first(self, name: str, texts: pd.Series) -> bool:
        shown = values.day_comes_first(texts)
        if len(shown) > 1:
            raise InputError(
                f"Column {name!r} mixes day-first and month-first dates. Use one order."
            )
        if shown:
            self.format.day_first = shown.pop()
        doubtful = texts[texts.str.fullmatch(values.DAY_AND_MONTH)]
        if self.format.day_first is None and len(doubtful):
            raise InputError(
                f"Column {name!r} has dates such as {doubtful.iloc[0]!r}, where the day or the "
                "month may come first. Say which with --day-first or --month-first."
            )
        return bool(self.format.day_first)

    def _without_marked(self, column: pd.Series) -> pd.Series:
        """Make gaps of the user's numeric marks, however they are spelt: -200 is also -200,0."""
        if column.dtype.kind != "f":
            return column
        if np.isinf(column).any():
            raise InputError(
                f"Column {column.name!r} is infinite on line {np.isinf(column).idxmax()}. "
                "Replace that value with a number, or leave the cell empty."
            )
        if not self.format.na:
            return column
        marks = pd.to_numeric(
            pd.Series(list(self.format.na)).str.replace(",", "."), errors="coerce"
        )
        return column.mask(column.isin(marks.dropna()))


def read_table(source: str | os.PathLike[str], format: Format | None = None) -> Table:
    """Read a CSV, TSV, Excel or Parquet file, or standard input for ``"-"``."""
    form = replace(format or Format())
    check_choice("decimal mark", form.decimal, [None, ".", ","])
    cells, separator, notes = read_cells(source, form)
    return Table(cells, form, separator, notes)


def folded(name: str) -> str:
    """A name without its letter case, spacing and accents' encoding."""
    return unicodedata.normalize("NFKC", " ".join(name.replace("_", " ").split())).casefold()
