from importlib.resources import files

from google.protobuf.descriptor_pb2 import FileDescriptorSet

from openapi_samples.shop import create_app, grpc_face
from tests.support.grpc_servers import compiled
from tests.support.sockets import free_port, serving


async def test_both_faces_have_the_same_orders_and_arguments(world):
    port = free_port()
    app = create_app(jwks_url := f"http://127.0.0.1:{port}/.well-known/jwks.json", "web")
    async with serving(app) as url, grpc_face.serving(app.state.shop, jwks_url) as address:
        services = {"web": {"openapi": f"{url}/openapi.json"}, "shop": {"grpc": address}}
        client = await world.start(on_port=port, services=services)
        held = await client.tool("shop_cancel_order", order_id=42, reason="Too bright")
        assert (held.status_code, app.state.shop.order(42).status) == (202, "paid")
        await client.decide(held)
        web, rpc = [(await client.tool(f"{name}_get_order", order_id=42)).json()["body"] for name in services]
        assert web == rpc and (rpc["status"], rpc["cancel_reason"]) == ("cancelled", "Too bright")
        assert (await client.tool("shop_get_order", order_id=7)).json()["status"] == 404


def test_the_descriptor_set_is_that_of_the_proto_file():
    shop = files("openapi_samples.shop")
    sets = compiled((shop / "shop.proto").read_text()), (shop / "shop.binpb").read_bytes()
    fresh, kept = (FileDescriptorSet.FromString(each).file[0] for each in sets)
    fresh.name = kept.name
    assert fresh == kept
