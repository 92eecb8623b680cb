"""A small OIDC provider of our own: discovery, keys, token exchange, and the authorization-code flow with PKCE."""

import base64
import contextlib
import hashlib
import secrets
import time
from urllib.parse import parse_qsl, urlencode

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa
from starlette.applications import Starlette
from starlette.responses import JSONResponse, RedirectResponse
from starlette.routing import Route

from tests.support.sockets import serving

CLIENT_ID = "console"
KEY = rsa.generate_private_key(65537, 2048)


class IdentityProvider:
    def __init__(self):
        self.url = None
        self.kid = "one"
        self.exchanges = []
        self.signs_in = {"user": "ann"}
        """The arguments of `token` for whoever comes to sign in. None refuses them."""
        self.answer_changes = {}
        self._codes = {}
        self.app = Starlette(
            routes=[
                Route("/.well-known/openid-configuration", self._metadata),
                Route("/keys", self._keys),
                Route("/authorize", self._authorize),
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
        endpoints = {"authorization_endpoint": f"{self.url}/authorize", "token_endpoint": f"{self.url}/token"}
        return JSONResponse({"issuer": self.url, "jwks_uri": f"{self.url}/keys", **endpoints})

    async def _keys(self, request):
        jwk = jwt.algorithms.RSAAlgorithm.to_jwk(KEY.public_key(), as_dict=True)
        return JSONResponse({"keys": [{**jwk, "kid": self.kid}]})

    async def _authorize(self, request):
        asked = dict(request.query_params)
        wanted = {"response_type": "code", "client_id": CLIENT_ID, "code_challenge_method": "S256"}
        if not wanted.items() <= asked.items():
            return JSONResponse({"error": "invalid_request"}, 400)
        code = secrets.token_urlsafe()
        self._codes[code] = asked
        answer = {"code": code} if self.signs_in else {"error": "access_denied"}
        answer |= {"state": asked["state"], "iss": self.url, **self.answer_changes}
        return RedirectResponse(f"{asked['redirect_uri']}?{urlencode(answer)}", 302)

    def _redeem(self, form):
        asked, cors = self._codes.pop(form["code"], {}), {"Access-Control-Allow-Origin": "*"}
        challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=")
        same_client = all(form[name] == asked.get(name) for name in ("client_id", "redirect_uri"))
        if not same_client or challenge.decode() != asked["code_challenge"] or len(form["code_verifier"]) < 43:
            return JSONResponse({"error": "invalid_grant"}, 400, cors)
        return JSONResponse({"access_token": self.token(**self.signs_in), "token_type": "Bearer"}, headers=cors)

    async def _token(self, request):
        form = dict(parse_qsl((await request.body()).decode()))
        if form.get("grant_type") == "authorization_code":
            return self._redeem(form)
        self.exchanges.append(form)
        user = jwt.decode(form["subject_token"], KEY.public_key(), ["RS256"], audience="toolway")["sub"]
        return JSONResponse({"access_token": f"exchanged-for-{user}", "expires_in": 300})


@contextlib.asynccontextmanager
async def identity_provider():
    provider = IdentityProvider()
    async with serving(provider.app, lifespan="off") as provider.url:
        yield provider
