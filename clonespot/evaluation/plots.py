"""Plot ROC curves, F1 by model and dataset, and F1 by attack."""

from collections.abc import Callable, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from clonespot.evaluation.summary import RocCurve, Summary

# BusterNet's Figure 5 has both curves; its Figure 6 and the classifiers' Figures 5 to 9 have F1.
_ROC_GETTERS: dict[str, Callable[[Summary], RocCurve | None]] = {
    "images": lambda summary: summary.picture.roc,
    "pixels": lambda summary: summary.pixel.roc if summary.pixel else None,
}
_F1_GETTERS: dict[str, Callable[[Summary], float | None]] = {
    "image F1": lambda summary: summary.picture.scores.f1 if summary.picture.scores else None,
    "pixel F1, protocol B": lambda summary: summary.pixel.protocol_b.f1 if summary.pixel else None,
}


def escape_label(text: str) -> str:
    """Escape user-supplied text: the default font lacks many glyphs, and `$` starts mathtext."""
    return text.encode("ascii", "backslashreplace").decode().replace("$", r"\$")


def plot_roc_curves(
    summaries: Sequence[Summary], display_names: dict[str, str], path: Path
) -> None:
    figure = Figure((12, 6), layout="constrained")
    for axes, (title, get_roc) in zip(figure.subplots(1, 2), _ROC_GETTERS.items(), strict=True):
        axes.plot([0, 1], [0, 1], ":", color="grey", label="chance")
        for summary in summaries:
            if not summary.attack and (roc := get_roc(summary)):
                label = f"{display_names[summary.model]}, {summary.data_set}: AUC {roc.auc:.3f}"
                axes.plot(*zip(*roc.points, strict=True), label=escape_label(label))
        axes.set(title=title, xlabel="false positive rate", ylabel="true positive rate")
        axes.legend(loc="lower right", fontsize="small")
    figure.savefig(path)


def plot_f1_by_model(
    summaries: Sequence[Summary], display_names: dict[str, str], path: Path
) -> None:
    """Models keep the order of `summaries`, so that one family shows the effect of depth."""
    points = [
        (summary.data_set, display_names[summary.model], summary)
        for summary in summaries
        if not summary.attack
    ]
    _plot_f1(points, path)


def plot_f1_by_attack(
    summaries: Sequence[Summary], display_names: dict[str, str], path: Path
) -> None:
    attacked_datasets = {summary.data_set for summary in summaries if summary.attack}
    points = [
        (f"{display_names[summary.model]}, {summary.data_set}", summary.attack or "none", summary)
        for summary in summaries
        if summary.data_set in attacked_datasets
    ]
    _plot_f1(points, path)


def _plot_f1(points: list[tuple[str, str, Summary]], path: Path) -> None:
    """Each of `points` is (series name, category on the x axis, summary)."""
    figure = Figure((12, 8), layout="constrained")
    for axes, (title, get_f1) in zip(figure.subplots(2), _F1_GETTERS.items(), strict=True):
        series: dict[str, dict[str, float]] = {}
        for series_name, category, summary in points:
            if (f1 := get_f1(summary)) is not None:
                series.setdefault(escape_label(series_name), {})[escape_label(category)] = f1
        for series_name, values in series.items():
            axes.plot(list(values), list(values.values()), "o-", label=series_name)
        axes.set(ylabel=title, ylim=(-0.02, 1.02))
        axes.tick_params("x", labelrotation=45)
        axes.grid(axis="y")
        axes.set_visible(bool(series))
        if series:
            axes.legend(fontsize="small")
    figure.savefig(path)
