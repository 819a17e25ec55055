"""The largest inputs that uqcompare takes, and the quick refusals past them."""

from uqcompare._support.errors import InputError

ROWS = 10_000_000
COLUMNS = 20_000
CELLS = 500_000_000
"""Rows times encoded columns: 2 GB as the networks hold them."""
CLASSES = 1_000
CATEGORIES = 100_000
"""Distinct values in one category column."""
LM_PARAMETERS = 6_000
BINS = 1_000_000
FILE_BYTES = 2 * 2**30
LEAST_ROWS = 8
LEAST_ROWS_TO_COMPARE = 20


def check_limit(count: int, limit: int, what: str, cure: str) -> None:
    """Refuse a count past its limit."""
    if count > limit:
        raise InputError(f"There are {count:,} {what}, and the limit is {limit:,}. {cure}")


def check_table_size(rows: int, columns: int) -> None:
    """Refuse a table that is too long, too wide or too large."""
    check_limit(rows, ROWS, "rows", "Use a random sample of them.")
    check_limit(columns, COLUMNS, "columns", "Select fewer, or reduce them first.")
    check_limit(rows * columns, CELLS, "values", "Use fewer rows or columns.")
