"""The libraries' examples run as printed. The gateway's run with the tests of their doors."""

import shutil

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from starlette.responses import JSONResponse

import parsing
from sidecar.token import Signer, request_claims
from tests.support.harness import Client
from tests.support.manual import ROOT, blocks
from tests.support.sockets import serving
from tests.support.wsgi import serving_wsgi


def test_the_parser_page():
    (first, second), names = (
        blocks("docs/topics/parser.md", "python"),
        {"Envelope": parsing.Envelope, "Piece": parsing.Piece},
    )
    with pytest.raises(parsing.InvalidCall) as raised:
        exec(first, {})
    assert first.endswith(f"# InvalidCall: {raised.value}\n")
    making, feeding, shown = second.splitlines()
    exec(making, names)
    assert eval(feeding, names) == eval(shown.removeprefix("# "), names)


def test_the_tools_page(tmp_path, monkeypatch, capsys):
    shutil.copy(ROOT / "openapi_samples/shop/openapi.yaml", tmp_path)
    monkeypatch.chdir(tmp_path)
    exec(blocks("docs/topics/tools.md", "python")[0], {})
    method, url = capsys.readouterr().out.split()[:2]
    assert method == "GET" and url.endswith("/orders/7")


@pytest.mark.parametrize(("block", "serve"), [(0, serving), (1, serving_wsgi)])
async def test_the_sidecar_page(block, serve):
    signer, service = (
        Signer(ec.generate_private_key(ec.SECP256R1()), "k"),
        blocks("docs/topics/sidecar.md", "python")[block],
    )
    token = signer.sign({"iss": "toolway", "aud": "shop", "sub": "u-17", **request_claims("GET", "/whoami", (), b"")})
    names = {"__name__": __name__}
    async with serving(JSONResponse({"keys": [signer.public_jwk()]}), lifespan="off") as keys:
        assert "https://gateway.example.com" in service
        exec(service.replace("https://gateway.example.com", keys), names)
        async with serve(names["app"]) as url, Client(url) as client:
            assert (await client.get("/whoami")).status_code == 401
            assert (await client.get("/whoami", headers={"X-Agent-Context": token})).json() == {"user": "u-17"}
