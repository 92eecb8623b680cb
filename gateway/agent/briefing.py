"""What the model is told besides the history: its prompt, its tools, and context for the latest message."""

import datetime
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import cachetools

from gateway.agent import answers, contents
from gateway.agent.prompt import Budget, Pictures, all_fit, build_prompt, those_that_fit
from gateway.agent.search.tools import ToolSearch
from gateway.calls.hooks import HookRunner
from gateway.calls.masks import masked
from gateway.catalog.entries import Entry
from gateway.catalog.tools import Tools
from gateway.domain.calls import Scope
from gateway.domain.text import digest
from gateway.models.types import Prompt
from gateway.runs import events as ev
from gateway.runs.state import Conversation
from gateway.settings import templates
from gateway.settings.agents import AgentSettings
from gateway.sources import builtins

# How many search results are considered for the tool list, and how many of them may be named in the message.
_BEST, _HINTED = 8, 5


def prompt_version(agent: AgentSettings, scope: Scope) -> str:
    """The one asked for, or else by weight. A user keeps theirs for as long as the weights stay."""
    versions = agent.versions
    if scope.prompt_version in versions:
        return scope.prompt_version
    point = int(digest(scope.caller.tenant, scope.caller.user, scope.agent), 16) / 16**32
    point *= sum(version.weight for version in versions.values())
    for name, version in versions.items():
        if (point := point - version.weight) < 0:
            return name
    return max(versions, key=lambda name: versions[name].weight)


@dataclass
class Briefing:
    """Chooses the system prompt and the tools for a conversation."""

    catalog: Tools
    search: ToolSearch
    hooks: HookRunner

    def __post_init__(self) -> None:
        self._overviews: cachetools.LRUCache[object, str] = cachetools.LRUCache(64)

    async def open(self, conversation: Conversation, scope: Scope, agent: AgentSettings, budget: Budget) -> ev.Thinking:
        """The event that hands a new message to the model. Raises Refused if a hook does."""
        message = conversation.exchange.asked.text
        context = [await self.hooks.prompt_context(scope, message)]
        pinned = conversation.setup.tools if conversation.setup else None
        if self._all_fit(scope, budget):
            pinned = None
        else:
            best = await self.search.search(scope, message, _BEST, hurried=True)
            if pinned is None:
                pinned = tuple(entry.name for entry in those_that_fit(best, budget.chosen_tools))
            # A changed tool list would miss the provider's cache, so new tools are named in the message.
            if others := [builtins.summary(entry.tool) for entry in best[:_HINTED] if entry.name not in pinned]:
                context.append(f"Tools that may help, through {self._name(builtins.CALL)}:\n" + "\n".join(others))
        version = prompt_version(agent, scope)
        setup = ev.Setup(templates.render(agent.versions[version].text, self.template_context(scope)), version, pinned)
        return ev.Thinking(None if setup == conversation.setup else setup, "\n\n".join(filter(None, context)))

    def prompt(self, conversation: Conversation, scope: Scope, budget: Budget, pictures: Pictures) -> Prompt:
        pinned = conversation.setup.tools if conversation.setup else None
        all_listed = pinned is None and self._all_fit(scope, budget)
        tools = self._all_tools(conversation, scope) if all_listed else self._chosen_tools(pinned or (), scope, budget)
        key = (self.catalog.view(scope), budget, all_listed)
        if key not in self._overviews:
            self._overviews[key] = self._overview(scope, budget, all_listed)
        # The date comes last, so that all before it stays in the provider's cache. The time would change each turn.
        now = self._now(scope)
        facts = f"{self._overviews[key]}Today is {now:%A, %Y-%m-%d} ({now.tzinfo})."
        facts += answers.instructions(conversation.exchange.asked.answer_schemas)
        if answers.is_last_try(conversation.exchange, self.catalog.settings().agent(scope.agent)):
            tools = []
        # A fact may be older than the mask that would now have refused it.
        remembered = [masked(self.catalog.settings().mask, fact) for fact in scope.user_memory]
        return build_prompt(conversation, tools, budget, facts, pictures, remembered)

    def template_context(self, scope: Scope) -> dict[str, Any]:
        caller = scope.caller
        return {
            "user": caller.user,
            "tenant": caller.tenant,
            "roles": list(caller.roles),
            "claims": caller.claims,
            "agent": scope.agent,
            "memory": scope.memory,
            "user_memory": list(scope.user_memory),
            "today": self._now(scope).date().isoformat(),
        }

    def _all_tools(self, conversation: Conversation, scope: Scope) -> list[Entry]:
        """Every tool of the services, and only those built-ins that the conversation has a use for."""
        own = self.catalog.builtins_for(scope)
        tools = [*self.catalog.offered(scope).values(), *self._for_scripts(scope)]
        can_read = any(file.may_be_read for file in conversation.files)
        if can_read and not tools and builtins.CODE in own:
            tools.append(own[builtins.CODE])
        tools += self._for_memory(scope)
        if conversation.has_cut_results or can_read:
            tools.append(own[builtins.READ])
        return tools

    def _chosen_tools(self, pinned: Iterable[str], scope: Scope, budget: Budget) -> list[Entry]:
        """The tools that were chosen for the conversation, and the built-ins that reach the rest."""
        offered = self.catalog.offered(scope)
        names = dict.fromkeys(self.catalog.counterpart(name, scope) for name in pinned)
        # The window may have shrunk since they were chosen.
        chosen = those_that_fit((offered[name] for name in names if name in offered), budget.chosen_tools)
        return [*chosen, *self.catalog.builtins_for(scope).values()]

    def _now(self, scope: Scope) -> datetime.datetime:
        return datetime.datetime.now(self.catalog.settings().agent(scope.agent).timezone or datetime.UTC)

    def _overview(self, scope: Scope, budget: Budget, all_listed: bool) -> str:
        """It is made for each caller's rights and is not stored, so it never names a tool that they have lost."""
        services, text = contents.grouped(self.catalog.offered(scope).values()), ""
        descriptions = {name: self.catalog.catalog.services[name].description for name in services}
        if introductions := contents.introductions(descriptions, budget.introductions):
            text += f"What the services say of themselves:\n{introductions}\n\n"
        if not all_listed:
            search, describe, call = map(self._name, (builtins.SEARCH, builtins.DESCRIBE, builtins.CALL))
            text += (
                f"These are all your tools, by group. Open a group with {search}, "
                f"read a tool's arguments with {describe}, and use it through {call}.\n"
                f"{contents.table_of_contents(services, budget.contents)}\n\n"
            )
        return text

    def _all_fit(self, scope: Scope, budget: Budget) -> bool:
        offered, own = self.catalog.offered(scope), [*self._for_scripts(scope), *self._for_memory(scope)]
        return len(offered) + len(own) < budget.most_tools and all_fit([*offered.values(), *own], budget.all_tools)

    def _for_scripts(self, scope: Scope) -> list[Entry]:
        """An agent with no tools gets none of these either: its model may not take tools at all."""
        own = self.catalog.builtins_for(scope)
        if builtins.CODE in own and self.catalog.offered(scope):
            return [own[builtins.CODE], own[builtins.DESCRIBE]]
        return []

    def _for_memory(self, scope: Scope) -> list[Entry]:
        return [entry for entry in self.catalog.builtins_for(scope).values() if entry.changes_memory]

    def _name(self, builtin: str) -> str:
        return self.catalog.builtins[builtin].name
