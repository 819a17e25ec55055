"""Numbers, dates and times as people spell them. Each function takes a column's distinct texts."""

import pandas as pd

_EXPONENT = r"(?:[eE][+-]?\d+)?"
SPELLINGS = {
    ".": rf"[+-]?(?:(?:[1-9]\d{{0,2}}(?:,\d{{3}})+|\d+)(?:\.\d*)?|\.\d+){_EXPONENT}",
    ",": rf"[+-]?(?:(?:[1-9]\d{{0,2}}(?:\.\d{{3}})+|\d+)(?:,\d*)?|,\d+){_EXPONENT}",
}
_CLOCK = r"(?:[ T,]+\d{1,2}:\d{2}.*)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DAY_AND_MONTH = rf"(\d{{1,2}})[/.-](\d{{1,2}})[/.-](?:\d{{4}}|\d{{2}}){_CLOCK}"
PLAIN_DATE = (
    rf"(?:\d{{4}}[/.-]\d{{1,2}}[/.-]\d{{1,2}}|\d{{1,2}}[ -]{_MONTH}[ ,-]+\d{{2,4}}"
    rf"|{_MONTH} \d{{1,2}},? \d{{4}}){_CLOCK}"
)
TIME = r"([01]?\d|2[0-3])(?::([0-5]\d)|\.([0-5]\d)\.[0-5]\d)(?::[0-5]\d)?"


def bare(texts: pd.Series) -> pd.Series:
    """Remove currency and percent signs and spaces between thousands; use the plain minus."""
    texts = texts.str.replace(r"^\((.*)\)$", r"-\1", regex=True).str.replace("\u2212", "-")
    texts = texts.str.replace(r"^([\d.,]*\d)-$", r"-\1", regex=True)
    texts = texts.str.replace("^'|[ \u00a0]?[$€£¥%][ \u00a0]?", "", regex=True)
    grouped = texts.str.fullmatch("[+-]?\\d{1,3}(?:[ \u00a0\u202f'’]\\d{3})+(?:[.,]\\d*)?")
    return texts.where(~grouped, texts.str.replace("[ \u00a0\u202f'’]", "", regex=True))


def decimal_votes(texts: pd.Series) -> dict[str, int]:
    """Count the values that are numbers under one decimal mark only."""
    texts = bare(texts)
    dot, comma = (texts.str.fullmatch(SPELLINGS[mark]) for mark in ".,")
    return {".": int((dot & ~comma).sum()), ",": int((comma & ~dot).sum())}


def numbers(texts: pd.Series, decimal: str) -> pd.Series:
    """The values as floats, with NaN where one is no number. A percentage is divided by 100."""
    plain = bare(texts)
    valid = plain.str.fullmatch(SPELLINGS[decimal]) | plain.str.fullmatch("(?i)[+-]?inf(inity)?")
    plain = plain.where(valid).str.replace("," if decimal == "." else ".", "").str.replace(",", ".")
    values = plain.astype("float64")
    return values.where(~texts.str.endswith("%"), values / 100)


def hours(texts: pd.Series) -> pd.Series:
    """Times of day as hours, with NaN where a value is none."""
    parts = texts.str.extract(f"^{TIME}$").astype("float64")
    return parts[0] + parts[1].fillna(parts[2]) / 60


def is_date(texts: pd.Series) -> pd.Series:
    return texts.str.fullmatch(f"(?i)(?:{DAY_AND_MONTH}|{PLAIN_DATE})")


def day_comes_first(texts: pd.Series) -> set[bool]:
    """The orders of day and month that the values rule in: none, one, or both if they disagree."""
    parts = texts.str.extract(f"^{DAY_AND_MONTH}$").astype("float64")
    return {order for order, place in ((True, 0), (False, 1)) if (parts[place] > 12).any()}


def dates(texts: pd.Series, day_first: bool) -> pd.Series:
    """The values as local dates and times, with NaT where one is none."""
    local = texts.where(is_date(texts)).str.replace(
        r"(:\d\d(?:\.\d+)?) ?(?:Z|UTC|[+-]\d\d:?\d\d)$", r"\1", regex=True
    )
    if day_first:
        local = local.str.replace(r"^(\d{1,2})[/.-](\d{1,2})[/.-]", r"\2/\1/", regex=True)
    return pd.to_datetime(local, format="mixed", errors="coerce")
