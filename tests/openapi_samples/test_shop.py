import httpx
import jsonschema
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from openapi_spec_validator import validate
from starlette.responses import JSONResponse

from openapi_samples.shop import create_app
from sidecar.token import Signer, request_claims
from tests.support.sockets import serving


def client_for(app):
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://shop.test")


@pytest.fixture
async def shop():
    async with client_for(create_app(None)) as client:
        yield client


async def test_every_operation_answers_as_the_document_says(shop):
    document = (await shop.get("/openapi.json")).json()
    validate(document)
    bodies = {"search_orders": {"text": "茶"}, "create_refund": {"amount": 1.5}}
    for path, item in document["paths"].items():
        for method, operation in item.items():
            url = path.format(order_id=42, customer_id=2, refund_id=1)
            response = await shop.request(method, url, json=bodies.get(operation["operationId"]))
            promised = operation["responses"][str(response.status_code)]
            if "$ref" in promised:
                promised = document["components"]["responses"][promised["$ref"].rpartition("/")[2]]
            if "content" not in promised:
                assert (response.status_code, response.content) == (204, b"")
                continue
            assert response.json()
            schema = promised["content"]["application/json"]["schema"]
            jsonschema.validate(response.json(), {**schema, "components": document["components"]})


async def test_an_order_is_cancelled_once_and_only_before_it_ships(shop):
    await shop.post("/orders/42/cancel", json={"reason": "不需要了"})
    order = (await shop.get("/orders/42")).json()
    assert (order["status"], order["cancel_reason"]) == ("cancelled", "不需要了")
    for order_id, status, detail in [
        (42, 409, "already cancelled"),
        (43, 409, "shipped"),
        (9, 404, "no order 9"),
    ]:
        response = await shop.post(f"/orders/{order_id}/cancel")
        assert response.status_code == status
        assert detail in response.json()["detail"]


async def test_refunds_add_up_to_the_cent_and_no_further(shop):
    async def refund(amount):
        return (await shop.post("/orders/42/refunds", json={"amount": amount})).status_code

    assert [await refund(amount) for amount in (59.91, 59.7, 0.1, 0.1, 0.01)] == [409, 201, 201, 201, 409]
    assert [(await shop.delete("/refunds/2")).status_code for _ in range(2)] == [204, 404]
    assert await refund(0.1) == 201


async def test_orders_are_filtered_and_searched(shop):
    listed = await shop.get("/orders", params={"status": "shipped", "customer_id": 1})
    found = await shop.post("/orders/search", json={"text": "茶"})
    assert [[order["id"] for order in each.json()] for each in (listed, found)] == [[43], [41, 44]]


async def test_bad_input_names_the_field(shop):
    table = [
        ("GET", "/orders/abc", "", "order_id"),
        ("GET", "/orders?status=lost", "", "status"),
        ("POST", "/orders/search", "{", "body"),
        ("POST", "/orders/42/cancel", '{"why": 1}', "why"),
        *(("POST", "/orders/42/refunds", f'{{"amount": {n}}}', "amount") for n in (0, -1, 0.001, "NaN", "true")),
    ]
    for method, url, body, field in table:
        response = await shop.request(method, url, content=body)
        assert (response.status_code, response.json()["detail"].split(":")[0]) == (422, field)


async def test_behind_a_proxy_it_reads_the_plain_headers(shop):
    await shop.get("/orders/42", headers={"X-Agent-User": "%E7%94%A8%E6%88%B7", "X-Agent-Approved-By": "lead"})
    [entry] = (await shop.get("/activity")).json()
    assert (entry["user"], entry["approved_by"], entry["tenant"]) == ("用户", "lead", None)


async def test_behind_the_middleware_it_records_only_verified_calls():
    signer = Signer(ec.generate_private_key(ec.SECP256R1()), "k")
    claims = {"iss": "toolway", "aud": "shop", "sub": "用户", "tenant": "acme", "act": {"sub": "default"}}
    claims |= {"tool": "cancel_order", "trace": "t1", "approved_by": {"sub": "lead", "via": "chat"}}
    keys = JSONResponse({"keys": [signer.public_jwk()]})
    async with serving(keys, lifespan="off") as jwks_url, client_for(create_app(jwks_url)) as shop:

        def signed(method, target):
            token = signer.sign(claims | request_claims(method, target, (), b""))
            return shop.request(method, target, headers={"X-Agent-Context": token})

        assert (await shop.get("/openapi.json")).status_code == 200
        assert (await shop.post("/orders/42/cancel", headers={"X-Agent-User": "x"})).status_code == 401
        await signed("POST", "/orders/42/cancel")
        [entry] = (await signed("GET", "/activity")).json()
    assert entry == {
        "method": "POST",
        "path": "/orders/42/cancel",
        "status": 200,
        "user": "用户",
        "tenant": "acme",
        "agent": "default",
        "tool": "cancel_order",
        "approved_by": "lead",
        "trace": "t1",
    }
