"""Ageing a store by bulk SQL, and the lists and chores whose cost must not grow with it."""

from functools import partial

from gateway.runs import branches
from gateway.store import changes, usage
from gateway.store.database import change, select
from tests.support.scripted_model import call

USERS = 4
"""Few, so that each one's share grows with the store. The user `rare` has nothing."""
_AT_ONCE = 10_000
_KEY = "'k' || (10000000 + n)"
_USER = f"'u' || (n / 10 - n / {10 * USERS} * {USERS})"
_AT = "{now} - 7200 - n * 10.0"
_ZEROS = "0, 0, 0, 0, 0"
_EACH = [
    "INSERT INTO conversations (key, tenant, owner, id, agent, title, state, seq, updated_at, lease)"
    f" SELECT {_KEY}, 'default', {_USER}, 'c' || n, 'default', 'Order ' || n, 'idle', 2, {_AT}, '' FROM {{numbers}}",
    f"INSERT INTO events SELECT {_KEY}, seq, {_AT}, data FROM {{numbers}} CROSS JOIN seed_events",
    f"INSERT INTO model_requests SELECT {_KEY}, CAST(({_AT}) * 1000 AS BIGINT), '', 'done', 'default', {_USER},"
    f" 'default', 'default', 'answer', 1, 100, 0, {_ZEROS}, 1 FROM {{numbers}}",
]
_SOME = [
    "INSERT INTO executions (call, at, trace, tenant, caller, agent, door, conversation, tool, input_sha256,"
    f" output_cut, outcome, duration_ms) SELECT {_KEY}, {_AT}, {_KEY}, 'default', {_USER}, 'default', 'chat', {_KEY},"
    " 'get_account', '', 0, 'done', 1 FROM {numbers}",
    "INSERT INTO approvals (call, conversation, tenant, only_for, data, changed_at)"
    f" SELECT {_KEY}, {_KEY}, 'default', {_USER}, data, {_AT} FROM {{numbers}} CROSS JOIN seed_approval",
    f"INSERT INTO feedback SELECT {_KEY}, 1, 'default', 'default', '', 1, NULL, {_AT} FROM {{numbers}}",
    "INSERT INTO files (id, tenant, owner, name, type, size, sha256, in_table, state, expires_at, kept_by)"
    f" SELECT {_KEY}, 'default', {_USER}, 'a.txt', 'text/plain', 0, '', 1, 'whole', 0, {_KEY} FROM {{numbers}}",
    f"INSERT INTO file_uses SELECT {_KEY}, {_KEY} FROM {{numbers}}",
    f"INSERT INTO requests SELECT {_KEY}, {_KEY}, 0, '' FROM {{numbers}}",
    f"INSERT INTO aliases SELECT {_KEY}, {_KEY}, '' FROM {{numbers}}",
    f"INSERT INTO results SELECT {_KEY}, {_KEY}, 1, '' FROM {{numbers}}",
    f"INSERT INTO branches SELECT {_KEY}, 'p' || n, 'reported' FROM {{numbers}}",
    f"INSERT INTO tallies SELECT {_KEY}, {_KEY}, '', {_AT}, {{now}} + 86400, 'default', {_USER} FROM {{numbers}}",
    f"INSERT INTO browser_tokens SELECT {_KEY}, '', {{now}} + 86400 FROM {{numbers}}",
    f"INSERT INTO changes SELECT {_AT}, 'catalog', 'bank', {_KEY}, '', '{{{{}}}}' FROM {{numbers}}",
]


async def seed(world, client):
    """One real conversation, whose first events and approval the others copy."""
    world.model.add(call("pay", {"to": "seed"}), "Paid")
    await client.decide(await client.chat("Pay my bill", "seed", userId="u0"), userId="u0")
    for name, rows in (("events", "seq, data FROM events WHERE seq <= 2"), ("approval", "data FROM approvals")):
        await change(client.gateway.database, f"CREATE TABLE seed_{name} AS SELECT {rows}")


async def age(database, first, last, every=1):
    """Add these conversations, each older than the one before. One in `every` has a row in each of the other tables."""
    [(now,)] = await select(database, "SELECT clock()")
    for start in range(first, last, _AT_ONCE):
        for statements, step in ((_EACH, 1), (_SOME, every)):
            more = f"SELECT n + {step} FROM counted WHERE n + {step} < {min(start + _AT_ONCE, last)}"
            numbers = f"(WITH RECURSIVE counted(n) AS (SELECT {start} UNION ALL {more}) SELECT n FROM counted) AS c"
            for statement in statements:
                await change(database, statement.format(numbers=numbers, now=now))
    if database.shared:
        await database.run(lambda transaction: transaction.change("ANALYZE"), 600)


def lists_and_chores(client):
    """By name, each as a function to await."""
    gateway, store = client.gateway, client.gateway.runner.store

    async def get(path):
        (await client.get(path)).raise_for_status()

    paths = [
        *(f"/v1/conversations?{query}" for query in ("", "userId=u1", "userId=rare", "userId=u1&q=nowhere")),
        *(
            f"/v1/approvals?limit=50&status={status}{user}"
            for status in ("pending", "decided")
            for user in ("", "&userId=u0", "&userId=rare")
        ),
        *("/v1/feedback", "/v1/feedback/bad", "/v1/log", "/v1/log/errors", "/v1/usage", "/v1/health", "/readyz"),
    ]
    return {path: partial(get, path) for path in paths} | {
        "by agent": partial(store.of_user, "default", "u1", "default", float("inf"), 50),
        "by a rare agent": partial(store.of_user, "default", "u1", "rare", float("inf"), 50),
        "changes": partial(changes.recent_changes, gateway.database, 0, 50),
        "sweep": gateway.files.sweep,
        "retention": gateway.delete_old,
        "expiry": gateway.approvals.expire,
        "takeover": gateway.runner.take_over,
        "reports": partial(branches.report_all, gateway.runner),
        "roll-up": partial(usage.roll_up, gateway.database),
        "erasures": gateway.erasures.look,
    }
