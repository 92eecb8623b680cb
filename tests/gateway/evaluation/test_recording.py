"""A stored conversation as a case. The model is scripted."""

import re

import pytest
from starlette.responses import JSONResponse, Response

from discovery import exact_json
from gateway.domain.secrets import Secrets
from gateway.evaluation.anonymizing import Anonymizer
from gateway.evaluation.cases import read_cases
from tests.support.evaluation import evaluated, failures, toolway
from tests.support.scripted_model import call

ODD = '{"code": "089", "big": 12345678901234567890.10, "e": 1E5, "t": "1e3", "no": "no", "s": "a\\u00a0\\n\\u202e"}'


async def test_a_conversation_rated_bad_fails_until_it_is_edited_and_holds_nothing_private(world, store_settings):
    settings = {"service": {"tools": {"edit_account": {"secret": ["note"]}}}, **store_settings}
    client = await world.start(**settings)

    def turns(secret):
        script = call("run_code", {"code": "get_account(account_id='8')"})
        edit = call("edit_account", {"account_id": "7", "note": secret})
        return call("get_account", {"account_id": "7"}), script, "Found", edit, "Done"

    world.model.add(*turns("correct horse"), "Later")
    account = JSONResponse({"email": "ann@corp.example", "apiKey": "k-12345"})
    world.bank.replies.extend([account, Response(ODD, media_type="application/json"), JSONResponse({}, 409)])
    await client.chat("I am ann@corp.example, 13812345678. Show 7 and 8")
    await client.decide(await client.chat("把备注改成correct horse吧"))
    await client.post("/v1/conversations/c/feedback", json={"rating": "bad", "comment": "correct horse\n- failed"})
    await client.chat("Never mind")
    text = (await client.get("/v1/conversations/c/case")).text
    for private in ("corp.example", "13812345678", "horse", "k-12345", "[secret:", "[masked:", "Never mind"):
        assert private not in text
    assert (await toolway(world, "case", "--bad", **settings)).stdout.endswith(f"{text}\n")
    assert (await toolway(world, "case", "c", **settings)).stdout.endswith(f"{text}\n")
    assert "\tc\tlocal\tdefault\t" in (await toolway(world, "case", "--list", **settings)).stdout
    world.model.add(*turns("Example-Secret-1") * 2)
    results = await evaluated(world, text + re.sub(r"  todo: .*\n", "", text), **settings)
    [unfinished], edited = failures(results)
    assert (results["status"], edited) == (1, []) and "`todo`: Change expect" in unfinished
    [written, _], _ = read_cases([world.folder / "cases.yaml"])
    assert [it.tool for it in written.case.expect.calls] == ["get_account", "get_account", "edit_account"]
    assert repr(written.case.replies[1].result) == repr(exact_json.loads(ODD))
    assert written.case.replies[2].status == 409


async def test_an_operator_gets_anothers_conversation_only_once_it_is_rated_bad(world):
    keys = [{"key": "ann", "user": "ann"}, {"key": "op", "user": "op", "roles": ["operator"]}]
    keys += [{"key": "far", "user": "op", "tenant": "other", "roles": ["operator"]}]
    gateway = await world.start(auth={"api_keys": keys})
    ann, operator, stranger = [await world.client(gateway, key["key"]) for key in keys]
    world.model.add("Hello")
    await ann.chat("Hi")

    async def statuses():
        path = "/v1/conversations/c/case?userId=ann&tenant=default"
        return [(await each.get(path)).status_code for each in (ann, operator, stranger)]

    assert await statuses() == [403, 404, 403]
    await ann.post("/v1/conversations/c/feedback", json={"rating": "bad"})
    assert await statuses() == [403, 200, 403]
    [listed] = (await operator.get("/v1/feedback/bad")).json()["conversations"]
    assert (listed["id"], listed["userId"]) == ("c", "ann")
    assert (await stranger.get("/v1/feedback/bad")).json() == {"conversations": []}
    await ann.post("/v1/conversations/c/feedback", json={"rating": "good"})
    assert await statuses() == [403, 404, 403]

    await ann.post("/v1/conversations/c/feedback", json={"rating": "bad"})
    await ann.delete("/v1/conversations/c")
    world.model.add("Hello again")
    await ann.chat("Another conversation under the same id")
    assert await statuses() == [403, 404, 403]


@pytest.mark.parametrize(
    ("message", "cleaned"),
    [
        ("My PIN is 4821.", "My PIN is 9999."),
        ("password: hunter", "password: Example-Secret-1"),
        ("我的密码是abc123，帮我查", "我的密码是Example-Secret-1，帮我查"),
        ("use 0731 for it", "use 9999 for it"),
        ("My password is wrong; spin 42", "My password is wrong; spin 42"),
    ],
)
def test_a_typed_secret_is_found_by_its_words_or_its_digest(message, cleaned):
    keyed = Secrets("salt")
    assert Anonymizer(None, keyed, [message], [keyed.placeholder(731)]).clean(message) == cleaned
