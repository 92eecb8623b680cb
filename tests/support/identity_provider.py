"""A small OIDC provider of our own: discovery, keys and token exchange."""

import contextlib
import time
from urllib.parse import parse_qsl

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from tests.support.sockets import serving

KEY = rsa.generate_private_key(65537, 2048)


class IdentityProvider:
    def __init__(self):
        self.url = None
        self.kid = "one"
        self.exchanges = []
        self.app = Starlette(
            routes=[
                Route("/.well-known/openid-configuration", self._metadata),
                Route("/keys", self._keys),
                Route("/token", self._token, methods=["POST"]),
            ]
        )

    def settings(self, **changes):
        return {"issuer": self.url, "audience": "toolway", "claims": {"tenant": "org"}, **changes}

    def token(self, user, org="acme", key=KEY, algorithm="RS256", **changes):
        claims = {"iss": self.url, "aud": "toolway", "sub": user, "org": org, "exp": time.time() + 300, **changes}
        present = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(present, key, algorithm, {"kid": self.kid})

    async def _metadata(self, request):
        return JSONResponse({"issuer": self.url, "jwks_uri": f"{self.url}/keys", "token_endpoint": f"{self.url}/token"})

    async def _keys(self, request):
        jwk = jwt.algorithms.RSAAlgorithm.to_jwk(KEY.public_key(), as_dict=True)
        return JSONResponse({"keys": [{**jwk, "kid": self.kid}]})

    async def _token(self, request):
        form = dict(parse_qsl((await request.body()).decode()))
        self.exchanges.append(form)
        user = jwt.decode(form["subject_token"], KEY.public_key(), ["RS256"], audience="toolway")["sub"]
        return JSONResponse({"access_token": f"exchanged-for-{user}", "expires_in": 300})


@contextlib.asynccontextmanager
async def identity_provider():
    provider = IdentityProvider()
    async with serving(provider.app, lifespan="off") as provider.url:
        yield provider
