"""Which mismatches between settings and tools stop a start or a reload. No discovered Service can cause one."""

from gateway.agent.rules import unknown_tools
from gateway.calls.catalog import Catalog
from gateway.settings.root import Settings


def settings_faults(settings: Settings, catalog: Catalog) -> list[str]:
    if settings.kubernetes:
        # The tool of a rule may belong to a Service that comes and goes.
        agents = {
            name: agent
            for name, agent in settings.agents.items()
            if agent.services is not None and not any(map(settings.kubernetes.could_find, agent.services))
        }
        settings = settings.model_copy(update={"agents": agents})
    return [*catalog.faults(), *unknown_tools(settings, catalog)]
