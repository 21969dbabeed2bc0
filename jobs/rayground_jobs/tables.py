"""Scores as a table of text."""

import io
from collections.abc import Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

Columns = Mapping[str, tuple[str, str]]  # a key, to its title and number format

SCORES: Columns = {
    "point_accuracy": ("point accuracy", ".1%"),
    "mean_iou": ("mean IoU", ".3f"),
    "valid_rate": ("valid", ".1%"),
    "items": ("items", "d"),
}
JUDGED: Columns = {
    "mean_score": ("judge's score", ".3f"),
    "valid_rate": ("valid", ".1%"),
    "valid_score": ("score if valid", ".3f"),
    "failures": ("judge failures", "d"),
}
SELECTORS: Columns = {
    "mean_score": ("mean score", ".3f"),
    "top_rate": ("score 4", ".2%"),
    "poor": ("score 2 or less", "d"),
}
CALIBRATION: Columns = {
    **{probe: (probe, ".2f") for probe in ("exact", "shifted", "grown", "wrong")},
    "correlation": ("with IoU", ".2f"),
    "exact_over_wrong": ("exact > wrong", ".0%"),
    "failures": ("failed", "d"),
    "tokens_per_call": ("tokens a call", ".0f"),
    "seconds_per_call": ("s a call", ".3f"),
}
COMPARISON: Columns = {
    **{side: (side, ".4f") for side in ("first", "second")},
    "gain": ("difference", "+.4f"),
    "low": ("95% from", "+.4f"),
    "high": ("to", "+.4f"),
    "items": ("items", "d"),
    "groups": ("decks", "d"),
    "verdict": ("", ""),
}
PLAN: Columns = {
    **{key: (key.replace("_", " "), ",d") for key in ("steps", "items", "tokens", "answer_tokens", "judge_calls")},
    "trainer_gb": ("GB a trainer", ".1f"),
    **{role: (role, "d") for role in ("trainers", "rollouts", "judges")},
    "gpus": ("GPUs", ".3g"),
}


def table(rows: Mapping[str, Mapping[str, Any]], columns: Columns = SCORES) -> str:
    """Entries that lack the columns are passed over."""
    grid = Table("", box=box.SIMPLE_HEAD)
    for title, _ in columns.values():
        grid.add_column(title, justify="right")
    for name, row in rows.items():
        if columns.keys() <= row.keys():
            cells = ("-" if row[key] is None else format(row[key], style) for key, (_, style) in columns.items())
            grid.add_row(name, *cells)
    text = io.StringIO()
    Console(file=text, markup=False, emoji=False, width=160).print(grid)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def format_scores(rows: Mapping[str, Mapping[str, Any]]) -> str:
    """`SCORES`, with the 95% interval beside point accuracy and mean IoU."""
    columns, formatted = dict[str, tuple[str, str]](), {name: dict(row) for name, row in rows.items()}
    for key, (title, style) in SCORES.items():
        columns[key] = title, style
        if key in ("point_accuracy", "mean_iou"):
            columns[f"{key}_interval"] = "95% interval", ""
            for row in formatted.values():
                interval = row["intervals"][key]
                row[f"{key}_interval"] = interval and f"{interval['low']:{style}} to {interval['high']:{style}}"
    return table(formatted, {**columns, "decks": ("decks", "d")})


def as_they_are(rows: Mapping[str, Mapping[str, Any]]) -> str:
    """With the first row's keys as titles."""
    return table(rows, {key: (key.replace("_", " "), "") for key in next(iter(rows.values()))})


def intervals(rows: Mapping[str, Mapping[str, Any]]) -> str:
    worded = "{mean:.1%} ({low:.1%} to {high:.1%})".format_map
    return as_they_are({name: {title: worded(cell) for title, cell in row.items()} for name, row in rows.items()})


def benchmark(scores: Mapping[str, Any]) -> str:
    """As papers print it: a column for each group, and a row for each type of target."""

    def worded(cell: Mapping[str, Any] | None) -> str:
        return f"{100 * cell['accuracy']:.1f}" if cell else "-"

    rows = {
        kind: {
            **{name: worded(scores["cells"].get(f"{name} {kind}")) for name in scores["groups"]},
            "all": worded(cell),
        }
        for kind, cell in scores["types"].items()
    }
    rows["all"] = {
        **{name: worded(cell) for name, cell in scores["groups"].items()},
        "all": f"{100 * scores['micro']:.1f}",
    }
    return as_they_are(rows) + "\n{hits} of {total}: micro {micro:.2%}, macro {macro:.2%}".format_map(scores)
