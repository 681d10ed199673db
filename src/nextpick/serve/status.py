"""What /metrics says of the models and the item lists, for all of a server's workers."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
from prometheus_client import CollectorRegistry, Gauge, generate_latest, multiprocess
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from nextpick.errors import JournalError
from nextpick.model.summary import SERVED, Summary
from nextpick.serve.models import Models
from nextpick.serve.watcher import POLL_SECONDS

METRICS_FOLDER = "PROMETHEUS_MULTIPROC_DIR"


class Status:
    """One worker's gauges. With several workers, the refusals are kept in files that the others read.

    Args:
        models: Those that are reported.
        registry: Where this worker's metrics are kept.
    """

    def __init__(self, models: Models, registry: CollectorRegistry) -> None:
        self._models = models
        self._registry = registry
        self._refused = Gauge(
            "nextpick_refused_files",
            "Of the models and the item lists, how many are not in use as they stand, in the worst worker",
            registry=registry,
            multiprocess_mode="livemax",
        )

    async def keep_current(self) -> None:
        """Runs for the worker's life, since a scrape may reach any other worker."""
        while True:
            self._refused.set(len(self._models.refused))
            await asyncio.sleep(POLL_SECONDS)

    def scrape(self) -> bytes:
        """All metrics, as Prometheus text."""
        self._refused.set(len(self._models.refused))
        registry = self._registry
        if METRICS_FOLDER in os.environ:
            _drop_dead_workers(Path(os.environ[METRICS_FOLDER]))
            registry = CollectorRegistry()
            multiprocess.MultiProcessCollector(registry)
        return generate_latest(registry) + generate_latest(_ModelFacts(self._models))


class _ModelFacts(Collector):
    """Read at each scrape, so that a replaced model leaves no series behind."""

    def __init__(self, models: Models) -> None:
        self._models = models

    def collect(self) -> list[Metric]:
        ids = GaugeMetricFamily("nextpick_model_info", "The served model's id")
        cutoffs = GaugeMetricFamily("nextpick_model_cutoff_seconds", "The end of the served model's log, in Unix time")
        scores = GaugeMetricFamily(
            "nextpick_model_score", "The metric on held-out time at the fit, and on the latest update's new events"
        )
        leads = GaugeMetricFamily("nextpick_model_lead", "The pooled lead over the best baseline, and its interval")
        hits = GaugeMetricFamily("nextpick_model_hits", "Predicted and real hits in the latest whole fold")
        for name, watcher in self._models.watchers.items():
            if (served := watcher.served) is None:
                continue
            model = served.model
            named = {"model": name} if name else {}
            ids.add_sample(ids.name, named | {"id": str(model.id)}, 1)
            cutoffs.add_sample(cutoffs.name, named, model.now / 1000 if model.data.schema.calendar else 0)
            for labels, score in _scores(model.summary):
                scores.add_sample(scores.name, named | labels, score)
            if lead := model.summary.lead:
                for bound, share in lead.model_dump(exclude={"checkups"}, exclude_none=True).items():
                    leads.add_sample(leads.name, named | {"kind": bound}, share)
            for check in model.summary.hit_checks[-1:]:
                for kind, count in check.model_dump(exclude={"window"}).items():
                    hits.add_sample(hits.name, named | {"kind": kind}, count)
        return [ids, cutoffs, scores, leads, hits, *self._answers()]

    def _answers(self) -> list[Metric]:
        """They are the journal's, and so the same from every worker and machine."""
        if (journal := self._models.journal) is None:
            return []
        labels = ["model_id", "event"]
        answers = CounterMetricFamily("nextpick_answers", "Events by the model whose list they answer", labels=labels)
        with suppress(JournalError):  # /health says so
            for model_id, event, count in journal.answers():
                answers.add_metric([model_id, event], count)
        return [answers]


def _scores(summary: Summary) -> Iterator[tuple[dict[str, str], float]]:
    latest = summary.checkups[-1] if summary.checkups else None
    for when, checkup in (("fit", summary.at_fit), ("update", latest)):
        if checkup is not None:
            labels = {"metric": summary.metric, "when": when}
            yield labels | {"method": SERVED}, checkup.scores[SERVED]
            yield labels | {"method": "baseline"}, checkup.best_baseline


def _drop_dead_workers(folder: Path) -> None:
    """Their gauges would otherwise stand for ever. Their counters still count."""
    for file in folder.glob("gauge_live*.db"):
        pid = int(file.stem.rpartition("_")[2])
        if not psutil.pid_exists(pid):
            file.unlink(missing_ok=True)
