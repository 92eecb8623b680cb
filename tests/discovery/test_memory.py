import gc
import weakref

import discovery
from discovery.bundle import Bundle


class Watched(dict):
    """Unlike a plain dict, it can be referred to weakly."""


def test_a_replaced_document_is_freed_without_the_garbage_collector():
    parameter = {"name": "id", "in": "path", "required": True, "schema": {"type": "integer"}}
    operation = {"parameters": [parameter], "responses": {"200": {"description": "It."}}}
    document = Watched(openapi="3.1.0", servers=[{"url": "http://shop"}], paths={"/orders/{id}": {"get": operation}})
    reference = weakref.ref(document)
    gc.disable()
    try:
        [tool] = discovery.build(Bundle("file:///shop.json", {"file:///shop.json": document})).tools
        assert tool.compact_schema and tool.fingerprint and tool.request({"id": 1})
        del document, tool
        assert reference() is None
    finally:
        gc.enable()
