"""Which operations are pointed out as risky, and with which setting."""

import pytest

import discovery
from discovery.bundle import Bundle
from gateway.catalog.entries import Entry
from gateway.catalog.risks import Owner, owners, risks_of
from gateway.domain.resilience import Bulkhead
from gateway.settings.services import ServicePolicy
from gateway.settings.tools import ToolSettings
from gateway.sources.openapi.tool import http_tool

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def entry(route, name=None, summary="", **fields):
    method, path = route.split()
    operation = {"operationId": name, "summary": summary}
    if fields:
        operation["requestBody"] = {"content": {"application/json": {"schema": holding(**fields)}}}
    document = {
        "openapi": "3.1.0",
        "servers": [{"url": "http://127.0.0.1"}],
        "paths": {path: {method.lower(): operation}},
    }
    [found] = discovery.build(Bundle("file:///a", {"file:///a": document})).tools
    tool = http_tool(found, {}, client=None)
    return Entry(tool, "a", ServicePolicy(), ToolSettings(), Bulkhead())


def holding(**fields):
    return {"type": "object", "properties": fields}


@pytest.mark.parametrize(
    ("route", "name", "summary", "kinds"),
    [
        ("GET /orders/{id}/cancel", None, "", "acts"),
        ("GET /order", "cancelOrderUsingGET", "", "acts"),
        ("GET /logout", "getLogout", "", "acts"),
        ("GET /a", None, "Sends the invoice", "acts"),
        ("GET /a", "updateStatus", "", "acts"),
        ("GET /user/del", None, "", "acts deletes"),
        ("GET /a", None, "根据编号删除订单", "acts deletes"),
        ("GET /a", None, "更新订单状态", "acts"),
        ("GET /a", None, "订单退款", "acts money"),
        ("GET /members/{id}/freeze", None, "", "acts"),
        ("GET /a", None, "冻结会员", "acts"),
        ("GET /a", None, "银行卡挂失", "acts"),
        ("GET /a", None, "查询冻结金额", ""),
        ("GET /a", None, "挂失列表", ""),
        ("GET /a", None, "退款列表", ""),
        ("GET /a", None, "支付状态", ""),
        ("GET /a", None, "查询已取消的订单", ""),
        ("GET /refunds", None, "Refunds", ""),
        ("GET /pay/status", "payStatus", "", ""),
        ("GET /runs/{id}/wait", "wait_run", "Wait for a run", ""),
        ("GET /orders/cancel", "listCancelled", "", ""),
        ("POST /orders/search", None, "", "reads"),
        ("POST /a", None, "分页查询订单", "reads"),
        ("POST /a", "getPayments", "", "reads"),
        ("POST /a", "getOrCreateCart", "", ""),
        ("POST /a", "findAndUpdate", "", ""),
        ("POST /a", None, "查询并更新库存", ""),
        ("POST /a", None, "获取短信验证码", ""),
        ("POST /saved/search", None, "Save a search", ""),
        ("POST /messages/read", "markRead", "", ""),
        ("POST /oauth", "getToken", "", ""),
        ("DELETE /orders/{id}", None, "", "deletes"),
        ("POST /images/prune", None, "", "deletes"),
        ("DELETE /orders", None, "Delete all orders", "bulk"),
        ("PUT /a", None, "批量修改价格", "bulk"),
        ("PUT /apis/batch/v1/jobs/{name}", None, "", ""),
        ("POST /payouts", None, "", "money"),
        ("POST /payouts/{id}", None, "", ""),
        ("POST /repos/{id}/transfer", None, "", ""),
        ("PUT /users/{id}/roles", None, "", "powers"),
        ("GET /users/{id}/roles", None, "", ""),
        ("GET /api-keys", None, "", "powers"),
        ("PUT /a", None, "分配权限", "powers"),
        ("DELETE /admin/users/{id}", None, "", "deletes powers"),
    ],
)
def test_names_and_summaries_give_the_kinds(route, name, summary, kinds):
    assert [risk.kind for risk in risks_of(entry(route, name, summary))] == kinds.split()


@pytest.mark.parametrize(
    ("fields", "when"),
    [
        ({"fee_amount": NUMBER, "refund_amount": NUMBER, "amount": TEXT}, "amount > 100"),
        ({"tip": holding(value=NUMBER), "amount": holding(value=NUMBER, currency=TEXT)}, "amount.value > 100"),
        ({"退款金额": NUMBER}, "退款金额 > 100"),
        ({"amount_to_refund": NUMBER}, "amount_to_refund > 100"),
        ({"fee_amount": NUMBER}, None),
        ({"amount": {"type": "number", "maximum": 50}}, None),
        ({"amount": {"type": "boolean"}}, None),
    ],
)
def test_a_money_rule_is_on_the_real_amount_and_leaves_no_call_unheld(fields, when):
    [risk] = risks_of(entry("POST /refunds", **fields))
    rules = [{"when": when, "roles": ["manager"]}, {}] if when else [{"roles": ["manager"]}]
    assert risk.setting == {"approval": rules}


def test_secrets_are_found_at_depth_unless_they_are_marked():
    fields = {"newPassword": TEXT, "card": holding(cvc=TEXT), "支付密码": TEXT, "pin": {"type": "boolean"}}
    fields |= {"password": TEXT | {"format": "password"}, "page_token": TEXT, "secret_name": TEXT}
    [risk] = risks_of(entry("POST /a", **fields))
    assert risk.setting == {"secret": ["newPassword", "支付密码", "cvc"]}


def test_owners_are_counted_over_the_tools():
    entries = [entry("POST /a", userId=TEXT, order_id=TEXT), entry("POST /b", userId=TEXT, 租户编号=TEXT)]
    assert owners(entries) == [Owner("userId", "user", 2), Owner("租户编号", "tenant", 1)]
