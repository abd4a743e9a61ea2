"""Render metrics as aligned Markdown tables, which are also readable in a terminal."""

from collections.abc import Callable, Sequence

from clonespot.evaluation.summary import PrecisionRecall, RocCurve, Summary

Row = dict[str, float | str | None]
"""Cell values by column heading."""


def _get_score_cells(scores: PrecisionRecall | None, prefix: str = "") -> Row:
    values = (scores.precision, scores.recall, scores.f1) if scores else (None, None, None)
    return {prefix + name: value for name, value in zip(("P", "R", "F1"), values, strict=True)}


def _get_auc_cell(roc: RocCurve | None) -> Row:
    return {"AUC": roc.auc if roc else None}


def _get_image_cells(summary: Summary) -> Row:
    return {
        "caught": f"{summary.picture.caught}/{summary.forged}",
        "alarms": f"{summary.picture.false_alarms}/{summary.authentic}",
        **_get_score_cells(summary.picture.scores),
        "accuracy": summary.picture.accuracy,
        **_get_auc_cell(summary.picture.roc),
        "seconds": summary.seconds_per_picture,
    }


def _get_pixel_cells(summary: Summary) -> Row:
    if not summary.pixel:
        return {}
    return {
        **_get_score_cells(summary.pixel.protocol_a, "A:"),
        **_get_score_cells(summary.pixel.protocol_b, "B:"),
        **_get_auc_cell(summary.pixel.roc),
        "F1>0.5": f"{summary.pixel.correctly_detected}/{summary.pixel.masks}",
    }


def _get_role_cells(summary: Summary) -> Row:
    metrics = summary.discernibility.model_dump() if summary.discernibility else {}
    return {
        name.replace("opt_", "opt-").replace("_", " "): value for name, value in metrics.items()
    }


_TABLES: dict[str, Callable[[Summary], Row]] = {
    "Pictures": _get_image_cells,
    "Pixels, by protocols A and B": _get_pixel_cells,
    "Source and target": _get_role_cells,
}


def render_summaries(summaries: Sequence[Summary], display_names: dict[str, str]) -> str:
    """`display_names` maps each model's label to the name that the tables show."""
    has_attacks = any(summary.attack for summary in summaries)
    sections = []
    for title, get_cells in _TABLES.items():
        rows: list[Row] = [
            {"model": display_names[summary.model], "set": summary.data_set}
            | ({"attack": summary.attack} if has_attacks else {})
            | cells
            for summary in summaries
            if (cells := get_cells(summary))
        ]
        if rows:
            sections.append(render_table(title, rows))
    return "\n".join(sections)


def render_table(title: str, rows: Sequence[Row]) -> str:
    """Render a heading and a table. All `rows` have the keys of the first."""
    lines = [list(rows[0]), *([_format_cell(value) for value in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    table = "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)
    return f"## {title}\n\n{table}"


def _format_cell(value: float | str | None) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" if isinstance(value, float) else str(value)
