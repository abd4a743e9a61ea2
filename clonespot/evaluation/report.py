"""Combine the evaluations of several models into tables, JSON and plots."""

import json
from collections import Counter
from pathlib import Path

from clonespot.evaluation import plots, tables
from clonespot.evaluation.runner import Evaluation


class Report:
    def __init__(self, evaluations: list[Evaluation]) -> None:
        self.evaluations = evaluations
        self.summaries = [summary for item in evaluations for summary in item.compute_summaries()]
        self.errors = {path: error for item in evaluations for path, error in item.errors.items()}
        self.display_names = _shorten_labels([item.model_label for item in evaluations])

    def render_tables(self) -> str:
        return tables.render_summaries(self.summaries, self.display_names)

    def write_files(self, output_directory: Path) -> None:
        document = {
            "results": [summary.model_dump() for summary in self.summaries],
            "pictures": [
                {
                    "model": evaluation.model_label,
                    "path": str(result.sample.path),
                    "attack": attack,
                    "forged": result.sample.forged,
                    "flagged": result.flagged,
                    "score": result.score,
                    "f1": result.f1,
                    "roles": result.pixel_score.role_outcome if result.pixel_score else None,
                }
                for evaluation in self.evaluations
                for (_, attack), results in evaluation.results.items()
                for result in results
            ],
            "left_out": self.errors,
        }
        (output_directory / "report.json").write_text(json.dumps(document, indent=1))
        (output_directory / "table.md").write_text(
            self.render_tables(), "utf-8", "backslashreplace"
        )
        plot_data = self.summaries, self.display_names
        plots.plot_roc_curves(*plot_data, output_directory / "roc.png")
        plots.plot_f1_by_model(*plot_data, output_directory / "models.png")
        if any(summary.attack for summary in self.summaries):
            plots.plot_f1_by_attack(*plot_data, output_directory / "attacks.png")


def _shorten_labels(labels: list[str]) -> dict[str, str]:
    """Map each label to itself without digests, unless they are needed to distinguish models."""
    short_names = {
        label: " + ".join(stage.partition("@")[0] for stage in label.split(" + "))
        for label in labels
    }
    name_counts = Counter(short_names.values())
    return {label: name if name_counts[name] == 1 else label for label, name in short_names.items()}
