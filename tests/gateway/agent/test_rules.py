import pytest
from starlette.responses import JSONResponse

RULES = [
    {"pattern": r"show (?P<account_id>\S+)", "tool": "get_account", "reply": "At {{ result.served }}"},
    {
        "pattern": r"pay (?P<who>\S+)(?: (?P<sum>\S+))?",
        "tool": "pay",
        "arguments": {"to": "{{ who }}", "amount": "{{ sum }}"},
        "reply": "Paid {{ who }}",
        "example": "pay NAME 5",
    },
    {"pattern": "你好", "reply": "你好，{{ user }}"},
]


@pytest.mark.parametrize(
    ("message", "answer"),
    [
        ("  SHOW 7. ", "At /accounts/7"),
        ("show {{7*7}}", "At /accounts/%7B%7B7%2A7%7D%7D"),
        ("你好！", "你好，local"),
        ("do not show 7", "I can help with messages like these:\n- show <account_id>\n- pay NAME 5\n- 你好"),
    ],
)
async def test_rules_answer_without_a_model(world, message, answer):
    client = await world.start(models={}, agent={"rules": RULES})
    assert (await client.chat(message))["agentMessage"] == answer


@pytest.mark.parametrize(("message", "sent"), [("pay x 5", {"to": "x", "amount": 5}), ("pay x", {"to": "x"})])
async def test_a_rules_write_waits_for_approval(world, message, sent):
    client = await world.start(service={"prefix": "bank"}, agent={"rules": RULES})
    held = await client.chat(message)
    assert held["requiresConfirmation"] and not world.bank.requests
    assert (await client.decide(held)).json()["agentMessage"] == "Paid x"
    assert [request.json for request in world.bank.requests] == [sent] and not world.model.requests


async def test_the_reply_template_never_claims_a_success_that_did_not_happen(world):
    client = await world.start(agent={"rules": RULES})
    world.bank.replies.append(JSONResponse({"detail": "No funds"}, 409))
    assert (await client.decide(await client.chat("pay x 5"))).json()["agentMessage"] == "pay did not succeed: No funds"
    assert "denied" in (await client.decide(await client.chat("pay x 5"), False)).json()["agentMessage"]
    assert "/amount" in (await client.chat("pay x lots"))["agentMessage"]


async def test_other_messages_go_to_the_model_which_sees_what_rules_did(world):
    client = await world.start(agent={"rules": RULES})
    world.model.add("It was 7.")
    await client.chat("show 7")
    assert (await client.chat("Which was that?"))["agentMessage"] == "It was 7."
    assert world.told_model() == [{"status": 200, "body": {"served": "/accounts/7"}}]
