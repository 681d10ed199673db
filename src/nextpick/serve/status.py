"""What /metrics says of the model and the item lists, for all of a server's workers."""

import asyncio
import os
from pathlib import Path

import psutil
from prometheus_client import CollectorRegistry, Gauge, generate_latest, multiprocess

from nextpick.serve.watcher import POLL_SECONDS, Watcher

METRICS_FOLDER = "PROMETHEUS_MULTIPROC_DIR"


class Status:
    """One worker's gauges. With several workers, they are kept in files that the others read.

    Args:
        watcher: Has the model and the refusals that are reported.
        registry: Where this worker's metrics are kept.
    """

    def __init__(self, watcher: Watcher, registry: CollectorRegistry) -> None:
        self._watcher = watcher
        self._registry = registry
        self._cutoff = Gauge(
            "nextpick_model_cutoff_seconds",
            "The end of the served model's log, in Unix time",
            registry=registry,
            multiprocess_mode="livemostrecent",
        )
        self._refused = Gauge(
            "nextpick_refused_files",
            "Of the model and the item lists, how many are not in use, in the worker that refuses the most",
            registry=registry,
            multiprocess_mode="livemax",
        )

    async def keep_current(self) -> None:
        """Runs for the worker's life, since a scrape may reach any other worker."""
        while True:
            self._refused.set(len(self._watcher.refused))
            await asyncio.sleep(POLL_SECONDS)

    def scrape(self) -> bytes:
        """All metrics, as Prometheus text."""
        live = self._watcher.live
        cutoff_seconds = 0.0
        if live and live.model.data.schema.calendar:
            cutoff_seconds = live.model.now / 1000
        self._cutoff.set(cutoff_seconds)
        self._refused.set(len(self._watcher.refused))
        if METRICS_FOLDER not in os.environ:
            return generate_latest(self._registry)
        _drop_dead_workers(Path(os.environ[METRICS_FOLDER]))
        of_all = CollectorRegistry()
        multiprocess.MultiProcessCollector(of_all)
        return generate_latest(of_all)


def _drop_dead_workers(folder: Path) -> None:
    """Their gauges would otherwise stand for ever. Their counters still count."""
    for file in folder.glob("gauge_live*.db"):
        pid = int(file.stem.rpartition("_")[2])
        if not psutil.pid_exists(pid):
            file.unlink(missing_ok=True)
