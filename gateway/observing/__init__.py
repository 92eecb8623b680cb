"""Metrics, spans and log lines about what a gateway does."""

import contextlib
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gateway.core import Gateway


@contextlib.asynccontextmanager
async def observe(gateway: "Gateway") -> AsyncIterator[None]:
    yield
