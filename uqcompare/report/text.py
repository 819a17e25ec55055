"""A comparison in words and in rounded tables, with users' names escaped for each format."""

import math
import re
from collections.abc import Sequence

import pandas as pd

from uqcompare.metrics.catalogue import METRICS

DASH = "–"
LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}",
    "±": r"$\pm$", DASH: "--", "\n": " ",
}  # fmt: skip


def verdict(standings: pd.Series, costs: pd.DataFrame, metric: str) -> str:
    """Name the best method and those that the data cannot tell from it, with their costs."""
    best, tied, worse = (list(standings.index[standings == s]) for s in ("best", "tied", "worse"))
    title = METRICS[metric].title
    if not best:
        return f"No method has a finite {title}: each ruled out something that happened."
    lead = f"{best[0]} has the best {title}"
    if tied:
        lead += f", but these data cannot tell it from {_listed(tied, 'or')}."
        lead += f" It is clearly better than {_listed(worse, 'and')}." if worse else ""
    elif worse:
        lead += ", and is clearly better than every other method."
    else:
        lead = f"{best[0]} is the only method that was scored."
    spent = [
        f"{seconds(costs['fit_seconds'][m])} and {seconds(costs['predict_seconds'][m])} for {m}"
        for m in best + tied
    ]
    return f"{lead} One lone fit and one prediction of the test rows take {'; '.join(spent)}."


def readable(summary: pd.DataFrame, epistemic: dict[str, float]) -> pd.DataFrame:
    """Round a summary for reading."""
    table = summary[["verdict"]].copy()
    for name, metric in METRICS.items():
        if name in summary:
            table[metric.title] = _with_errors(summary[name], summary.get(f"{name}_se"))
    shares = [epistemic.get(method, math.nan) for method in summary.index]
    table["epistemic share"] = [DASH if math.isnan(share) else f"{share:.0%}" for share in shares]
    for column, title in (("likelihood", "likelihood"), ("optimizer", "optimiser")):
        table[title] = summary[column].fillna("").replace("", DASH)
    table["all splits, stacked"] = summary["stack_seconds"].map(seconds)
    table["lone fit"] = summary["fit_seconds"].map(seconds)
    table["predict"] = summary["predict_seconds"].map(seconds)
    return table


def seconds(value: float) -> str:
    if math.isnan(value):
        return DASH
    if value < 0.1:
        return f"{1000 * value:.2g} ms"
    return f"{value:.2g} s" if value < 10 else f"{value:.0f} s"


def markdown(table: pd.DataFrame) -> str:
    def line(cells: Sequence[str]) -> str:
        escaped = (re.sub(r"([\\`*_\[\]<>|$&~#])", r"\\\1", " ".join(c.split())) for c in cells)
        return f"| {' | '.join(escaped)} |\n"

    header, *rows = _grid(table)
    return line(header) + line(["---"] * len(header)) + "".join(map(line, rows))


def latex(table: pd.DataFrame) -> str:
    header, *rows = (
        " & ".join(cell.translate(str.maketrans(LATEX)) for cell in cells) + r" \\"
        for cells in _grid(table)
    )
    begin = rf"\begin{{tabular}}{{ll{'r' * (table.shape[1] - 1)}}}"
    return "\n".join(
        [begin, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", "\\end{tabular}\n"]
    )


def _grid(table: pd.DataFrame) -> list[list[str]]:
    flat = table.reset_index()
    return [list(flat.columns), *flat.to_numpy().tolist()]


def _with_errors(means: pd.Series, errors: pd.Series | None) -> list[str]:
    """Give a column the decimals that its typical error, or else its typical size, calls for."""
    size = (
        means.abs().median() / 100 if errors is None or not errors.median() > 0 else errors.median()
    )
    places = 1 - math.floor(math.log10(size)) if 0 < size < math.inf else 3
    form = ".3g" if places > 7 or places < -5 else f".{max(places, 0)}f"
    cells = []
    for method, mean in means.items():
        error = math.nan if errors is None else errors[method]
        spread = "" if math.isnan(error) else f" ± {error:{form}}"
        cells.append(DASH if math.isnan(mean) else f"{mean:{form}}{spread}")
    return cells


def _listed(names: list[str], word: str) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} {word} {names[-1]}"
