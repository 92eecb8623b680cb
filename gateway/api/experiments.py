"""For operators: how prompt versions and shadows have done, and the comparisons to rate."""

from collections import Counter, defaultdict
from typing import Annotated, get_args

from pydantic import Field
from starlette.responses import Response

from discovery import exact_json
from gateway.api.http import Body, RequestContext, Route, json_response
from gateway.api.usage import Since
from gateway.api.views import Json
from gateway.calls.masks import Masker
from gateway.domain.errors import not_found
from gateway.domain.experiments import Counts, Drop, Rating, Trial, of_group
from gateway.domain.text import moment, printable
from gateway.runs.comparisons import masked_comparison
from gateway.settings.auth import Identifier
from gateway.store import experiments, feedback
from gateway.store.experiments import Comparison, Only, Selection


class TotalsQuery(Body):
    """Whose totals to give, and since when."""

    tenant: Identifier | None = None
    since: Since = 0


class ComparisonsQuery(TotalsQuery):
    """One page of comparisons."""

    only: Only = "all"
    after: Annotated[str, Field(pattern=r"^[0-9]{1,40}$")] | None = None
    limit: Annotated[int, Field(ge=1, le=100)] = 20


class RatingRequest(Body):
    """Which of the two answers is better."""

    rating: Rating


async def compare_versions(context: RequestContext) -> Response:
    database, query = context.gateway.database, context.query(TotalsQuery, only_known=True)
    tenant = context.tenant(query.tenant)
    tallies = await feedback.tallies(database, tenant, query.since)
    counted = _by_version(await context.gateway.experiments.totals.read(Selection([tenant], query.since)))
    for tally in tallies:
        counted[tally.agent, tally.version].update(good=tally.good, bad=tally.bad)
    totals = [
        _version(*key) | _answers(counts) | {name: counts[name] for name in ("good", "bad", "compared", "agreed")}
        for key, counts in sorted(counted.items())
        if counts["messages"] or counts["good"] or counts["bad"]
    ]
    comments = [
        _version(each.agent, each.version) | {"rating": "good" if each.good else "bad", "comment": each.comment}
        for each in await feedback.latest_comments(database, tenant)
    ]
    versions = [_version(tally.agent, tally.version) | {"good": tally.good, "bad": tally.bad} for tally in tallies]
    return json_response({"versions": versions, "totals": totals, "comments": comments})


async def shadow_totals(context: RequestContext) -> Response:
    query, gateway = context.query(TotalsQuery), context.gateway
    pairs: defaultdict[tuple[str, str], Counts] = defaultdict(Counter)
    shares = {(name, it.shadow.agent): it.shadow.share for name, it in gateway.settings.agents.items() if it.shadow}
    trials = await gateway.experiments.totals.read(Selection(context.tenants(query.tenant), query.since))
    for trial, counts in trials.items():
        if trial.candidate:
            pairs[trial.agent, trial.candidate].update(counts)
    shadows = [_pair(*pair, shares.get(pair, 0), pairs[pair]) for pair in sorted({*pairs, *shares})]
    return json_response({"shadows": shadows})


async def list_comparisons(context: RequestContext) -> Response:
    query, gateway = context.query(ComparisonsQuery), context.gateway
    chosen = Selection(context.tenants(query.tenant), query.since)
    found = await experiments.latest(gateway.database, chosen, query.only, query.after, query.limit + 1)
    # A comparison may be older than the mask that would now have covered it.
    masker = Masker(mask) if (mask := gateway.settings.mask) else None
    shown = [_comparison(each, masker) for each in found[: query.limit]]
    return json_response({"comparisons": shown} | ({"next": shown[-1]["id"]} if len(found) > query.limit else {}))


async def rate_comparison(context: RequestContext) -> Response:
    rating, name = (await context.body(RatingRequest)).rating, printable(context.path("comparison_id"))
    if not await experiments.rate(context.gateway.database, context.tenants(), name, rating):
        raise not_found("comparison")
    return Response(status_code=204)


def _by_version(trials: dict[Trial, Counts]) -> defaultdict[tuple[str, str], Counts]:
    """A version's agreement is that of its real answers with their shadows'."""
    found: defaultdict[tuple[str, str], Counts] = defaultdict(Counter)
    for trial, counts in trials.items():
        found[trial.agent, trial.version].update(counts)
    return found


def _version(agent: str, version: str) -> Json:
    return {"agent": agent, "promptVersion": version or None}


def _answers(counts: Counts) -> Json:
    return {
        "messages": counts["messages"],
        "completed": counts["completed"],
        "inputTokens": counts["input_tokens"],
        "outputTokens": counts["output_tokens"],
        "durationMs": counts["ms"],
    }


def _pair(agent: str, candidate: str, share: float, counts: Counts) -> Json:
    return {
        "agent": agent,
        "candidate": candidate,
        "share": share,
        "compared": counts["compared"],
        "agreed": counts["agreed"],
        "real": _answers(of_group("real", counts)),
        "shadow": _answers(of_group("shadow", counts)),
        "ratings": {name: counts[f"rated.{name}"] for name in get_args(Rating)},
        "dropped": {name: counts[f"dropped.{name}"] for name in get_args(Drop)},
    }


def _comparison(row: Comparison, masker: Masker | None) -> Json:
    heading = {"id": row.id, "at": moment(row.at), "tenant": row.tenant, "agrees": bool(row.agrees)}
    return heading | {"rating": row.rating} | masked_comparison(exact_json.loads(row.data), masker)


ROUTES = [
    Route("GET", "/v1/feedback", compare_versions, "operator"),
    Route("GET", "/v1/shadows", shadow_totals, "operator"),
    Route("GET", "/v1/shadows/comparisons", list_comparisons, "operator"),
    Route("POST", "/v1/shadows/comparisons/{comparison_id}/rating", rate_comparison, "operator"),
]
