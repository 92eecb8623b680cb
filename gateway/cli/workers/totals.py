"""The metrics of all workers as one set.

A scrape adds up only what has been saved, and a replacement counts on from its predecessor's file. No counter therefore
goes backwards.
"""

import json
import operator
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from prometheus_client import Metric, generate_latest
from prometheus_client.registry import Collector

from gateway.app.metrics import GAUGES_OF_WORKERS, silent_workers

_Sample = tuple[str, dict[str, str], float]
_Family = tuple[str, str, str, list[_Sample]]
"""Its name, meaning, type and samples."""


class MetricFiles(Collector):
    """Saves one worker's metrics, and collects those of all."""

    def __init__(self, folder: Path, number: int, own: Callable[[], Iterable[Metric]]) -> None:
        self._path, self._own, self._saving = folder / f"{number}.json", own, threading.Lock()
        earlier = _read(self._path) if self._path.exists() else []
        self._inherited = [family for family in earlier if family[2] != "gauge"]
        self.silent = 0
        """The siblings that did not answer. It is never saved, so that no other worker reports it once it is stale."""

    def save(self) -> None:
        with self._saving:
            own = map(_family, self._own())
            draft = self._path.with_suffix(".draft")
            draft.write_text(json.dumps(combined([*self._inherited, *own])))
            draft.replace(self._path)

    def text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        saved = (family for path in sorted(self._path.parent.glob("*.json")) for family in _read(path))
        for name, meaning, kind, samples in combined([*saved, _family(silent_workers(self.silent))]):
            metric = Metric(name, meaning, kind)
            for sample in samples:
                metric.add_sample(*sample)
            yield metric


def combined(families: Iterable[_Family]) -> list[_Family]:
    found: dict[tuple[str, str, str], dict[object, _Sample]] = {}
    for name, meaning, kind, samples in families:
        combine = GAUGES_OF_WORKERS.get(name, max) if kind == "gauge" else operator.add
        series = found.setdefault((name, meaning, kind), {})
        for sample, labels, value in samples:
            key = sample, *labels.items()
            series[key] = sample, labels, combine(series[key][2], value) if key in series else value
    return [(*head, list(series.values())) for head, series in found.items()]


def _family(metric: Metric) -> _Family:
    return metric.name, metric.documentation, metric.type, [(it.name, it.labels, it.value) for it in metric.samples]


def _read(path: Path) -> list[_Family]:
    families: list[_Family] = json.loads(path.read_bytes())
    return families
