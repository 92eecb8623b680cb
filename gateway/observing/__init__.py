"""Metrics, spans and log lines about what a gateway does."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from sidecar.proxy.spans import open_exporter

if TYPE_CHECKING:
    from gateway.core import Gateway
    from gateway.observing.metrics import Metrics


@contextlib.asynccontextmanager
async def observe(gateway: "Gateway") -> AsyncIterator[None]:
    # Imported here, so that commands which do not serve never load the Prometheus client.
    from gateway.observing.metrics import Metrics
    from gateway.observing.tracing import Tracing
    from gateway.observing.watcher import Watcher

    metrics = gateway.doors["metrics"] = Metrics(gateway)
    exporter = open_exporter("toolway")
    Watcher(gateway, metrics, Tracing(exporter) if exporter else None).attach()
    try:
        yield
    finally:
        if exporter:
            await asyncio.to_thread(exporter.close)


def metrics_of(gateway: "Gateway") -> "Metrics":
    metrics: Metrics = gateway.doors["metrics"]
    return metrics
