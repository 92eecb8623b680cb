"""What a spent budget means for a message: a refusal, or an answer that says what was done. No I/O."""

from gateway.agent import rules
from gateway.runs import events as ev
from gateway.runs.phrases import phrase
from gateway.runs.reports import tool_names
from gateway.runs.state import Conversation, Exchange
from gateway.settings.agents import AgentSettings


def is_refusable(conversation: Conversation, agent: AgentSettings) -> bool:
    """Whether nothing but a model can take this message further, and nothing has come of it yet."""
    exchange = conversation.exchange
    # A message also carries on the branches that wait for their user.
    if exchange.is_direct or exchange.rule or conversation.branches or has_acted(exchange):
        return False
    return not rules.match_rule(agent.rules, exchange.asked.text)


def has_acted(exchange: Exchange) -> bool:
    return any(call.intent or call.decision for call in exchange.calls)


def answer_after_acting(exchange: Exchange, failure: ev.Failed) -> ev.Drafted:
    """After a write or a decision, a 429 would say that nothing was done, and invite a repeat."""
    done = [call for call in exchange.calls if call.intent and call.outcome == "done"]
    told = [phrase("done", exchange.asked.text, tool=tool_names(done))] if done else []
    return ev.Drafted(" ".join([*told, failure.detail]), "gateway", "budget_exceeded")
