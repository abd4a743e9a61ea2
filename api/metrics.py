"""Prometheus metrics. They are read from Postgres, so every API reports the whole deployment."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, product

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from sqlalchemy import Connection, Row

from clonespot.results import Decision, Stage, Verdict
from clonespot.store import metrics, webhooks
from clonespot.store.metrics import Event

_RETRY_CAUSES = ("crashed", "timed_out", metrics.LEASE_EXPIRED, metrics.DEFERRED, "fetch_failed")


def render_metrics(db: Connection) -> bytes:
    return generate_latest(_DatabaseCollector(db))


class _DatabaseCollector:
    def __init__(self, db: Connection) -> None:
        self._db = db
        self._counters = metrics.sum_counters(db)

    def collect(self) -> Iterator[Metric]:
        yield from self._collect_queue_metrics()
        yield from self._collect_verdict_metrics()
        yield self._collect_decisions()
        yield from self._collect_webhook_metrics()

    def _collect_queue_metrics(self) -> Iterator[Metric]:
        depth = GaugeMetricFamily("clonespot_queue_depth", "Unfinished work rows", labels=["stage"])
        age = GaugeMetricFamily(
            "clonespot_queue_oldest_age_seconds", "Age of the oldest work row", labels=["stage"]
        )
        for stage, (row_count, age_seconds) in metrics.get_queue_depths(self._db).items():
            depth.add_metric([stage], row_count)
            age.add_metric([stage], age_seconds)
        workers = GaugeMetricFamily("clonespot_workers", "Live workers", labels=["stage"])
        for stage, worker_count in metrics.count_workers(self._db).items():
            workers.add_metric([stage], worker_count)
        durations = HistogramMetricFamily(
            "clonespot_stage_seconds", "Duration of a stage per image or chunk", labels=["stage"]
        )
        for stage in Stage:
            rows = [row for row in self._select_rows(Event.STAGE) if row.label == stage]
            durations.add_metric([stage], *_build_histogram(rows, metrics.DURATION_BUCKETS))
        yield from (depth, age, workers, durations)
        retries = dict.fromkeys(_RETRY_CAUSES, 0) | self._count_by_label(Event.RETRY)
        yield _build_counter("clonespot_retries", "Requeued work rows", "cause", retries)

    def _collect_verdict_metrics(self) -> Iterator[Metric]:
        completions = self._count_by_label(Event.COMPLETION)
        cleared_count = completions[metrics.CLEARED]
        verdicts = {"clean": completions["clean"] + cleared_count, "forged": completions["forged"]}
        yield _build_counter("clonespot_verdicts", "Jobs that got a verdict", "verdict", verdicts)
        yield CounterMetricFamily("clonespot_jobs_failed", "Failed jobs", completions["failed"])
        yield CounterMetricFamily(
            "clonespot_screen_cleared", "Jobs cleared without the localizer", cleared_count
        )
        yield GaugeMetricFamily(
            "clonespot_screen_cleared_ratio",
            "Fraction of all verdicts that did not need the localizer",
            cleared_count / max(1, sum(verdicts.values())),
        )

        scores = HistogramMetricFamily("clonespot_score", "Scores of jobs that got a verdict")
        rows = self._select_rows(Event.COMPLETION)
        scores.add_metric([], *_build_histogram(rows, metrics.SCORE_BUCKETS))
        yield scores
        repost_count = self._count_by_label(Event.REPOST).total()
        yield CounterMetricFamily("clonespot_reposts", "Jobs that reused a result", repost_count)

    def _collect_decisions(self) -> Metric:
        family = CounterMetricFamily(
            "clonespot_decisions", "Decisions on cases", labels=["outcome", "verdict", "model"]
        )
        counts = self._count_by_label(Event.DECISION)
        # Export zeros too: Prometheus's `increase` misses the first increment of a new series.
        models = {label.split(" ", 2)[2] for label in counts} or {""}
        for labels in product(Decision, Verdict, sorted(models)):
            family.add_metric(labels, counts[" ".join(labels)])
        return family

    def _collect_webhook_metrics(self) -> Iterator[Metric]:
        attempts = self._count_by_label(Event.WEBHOOK)
        for name, documentation, count in (
            ("deliveries", "Delivered webhooks", attempts["delivered"]),
            ("failures", "Failed delivery attempts", attempts["retried"] + attempts["failed"]),
            ("abandoned", "Webhooks whose last attempt failed", attempts["failed"]),
        ):
            yield CounterMetricFamily(f"clonespot_webhook_{name}", documentation, count)
        pending_count = webhooks.count_pending_deliveries(self._db)
        yield GaugeMetricFamily("clonespot_webhooks_pending", "Undelivered webhooks", pending_count)

    def _select_rows(self, event: Event) -> list[Row]:
        return [row for row in self._counters if row.event == event]

    def _count_by_label(self, event: Event) -> Counter[str]:
        counts: Counter[str] = Counter()
        for row in self._select_rows(event):
            counts[row.label] += row.event_count
        return counts


def _build_histogram(
    rows: Sequence[Row], upper_bounds: Sequence[float]
) -> tuple[list[tuple[str, int]], float]:
    """Return the cumulative buckets and the sum of the observations in counter `rows`."""
    labels = [*(str(float(bound)) for bound in upper_bounds), "+Inf"]
    counts = [0] * len(labels)
    for row in rows:
        if row.bucket != metrics.NO_BUCKET:
            counts[row.bucket] += row.event_count
    return list(zip(labels, accumulate(counts), strict=True)), sum(row.total for row in rows)


def _build_counter(name: str, documentation: str, label: str, counts: Mapping[str, int]) -> Metric:
    family = CounterMetricFamily(name, documentation, labels=[label])
    for label_value, count in counts.items():
        family.add_metric([label_value], count)
    return family
