"""FastAPI, Django and NestJS run from the page's code. Spring is a stand-in, with a document in springdoc's shape."""

import json
import os
from pathlib import Path
from urllib.parse import unquote

import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from gateway import create_app
from tests.support.guide import reading
from tests.support.programs import find_program, missing, programs_folder
from tests.support.sockets import eventually, serving

pytestmark = pytest.mark.real

PAGE = "frameworks.md"
PROXIED = ["start-the-sidecar-proxy", "try-the-service"]


def gateway_in_this_process(reader):
    """Quicker than `toolway serve`, which the test of FastAPI runs."""
    reader.save("toolway.yaml")
    return serving(create_app(reader.folder / "toolway.yaml"), int(reader.ports["8080"]))


async def try_the_service(reader, unsigned):
    await reader.run("toolway tools")
    await reader.run("toolway call")
    gateway, service = await reader.client("8080"), await reader.client("8000")
    await eventually(gateway.tool_names, 60)
    schema = (await gateway.get("/v1/tools/orders_cancel_order")).json()["fullSchema"]
    assert set(schema["properties"]) == {"order_id", "reason"}
    assert schema["properties"]["reason"]["description"] == "Why the customer cancels"

    arguments = {"order_id": 7, "reason": "重复下单"}
    held = await gateway.post("/v1/tools/orders_cancel_order", json=arguments, params={"userId": "用户+1"})
    assert (await gateway.decide(held)).json()["body"] == {"id": 7, "reason": "重复下单", "cancelled_by": "用户+1"}
    forged = await service.post("/orders/7/cancel", json={"reason": "x"}, headers={"X-Agent-User": "u-17"})
    assert forged.status_code == unsigned


async def test_fastapi(world):
    async with reading(PAGE, world, only=["start-the-gateway", "fastapi", "try-the-service"]) as reader:
        reader.save("toolway.yaml")
        await reader.start("toolway serve", "8080")
        reader.save("orders.py")
        await reader.start("uvicorn", "8000")
        await try_the_service(reader, unsigned=401)


async def test_django(world):
    async with reading(PAGE, world, only=["django", "try-the-service"]) as reader:
        await reader.run("startproject")
        reader.write("shop/settings.py", reader.read("shop/settings.py") + reader.block("INSTALLED_APPS"))
        reader.save("shop/wsgi.py")
        reader.save("shop/urls.py")
        await reader.start("runserver", "8000")
        async with gateway_in_this_process(reader):
            await try_the_service(reader, unsigned=403)


async def test_nestjs(world):
    modules = programs_folder() / "nestjs/node_modules"
    if not modules.is_dir():
        missing("NestJS")
    async with reading(PAGE, world, only=[*PROXIED, "nestjs"]) as reader:
        reader.env["PATH"] = f"{find_program('node').parent}{os.pathsep}{reader.env['PATH']}"
        (reader.folder / "node_modules").symlink_to(modules)
        reader.save("main.mts")
        await reader.start("npx tsc", "3000")
        await reader.start("toolway sidecar", "8000")
        async with gateway_in_this_process(reader):
            await try_the_service(reader, unsigned=401)


async def test_spring(world):
    async def cancel(request):
        user = unquote(request.headers["X-Agent-User"])
        return JSONResponse({"id": request.path_params["id"], **await request.json(), "cancelled_by": user})

    async with reading(PAGE, world, only=PROXIED) as reader:
        document = json.loads(reader.local(Path(__file__).with_name("springdoc.json").read_text()))
        routes = [
            Route("/v3/api-docs", lambda _: JSONResponse(document)),
            Route("/orders/{id:int}/cancel", cancel, methods=["POST"]),
        ]
        async with serving(Starlette(routes=routes), int(reader.ports["3000"])):
            await reader.start("toolway sidecar", "8000")
            async with gateway_in_this_process(reader):
                await try_the_service(reader, unsigned=401)
