import json

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sidecar.token import Signer, request_claims
from tests.support.manual import blocks


def test_the_manuals_example_is_what_we_sign():
    [documented] = map(json.loads, blocks("docs/topics/token.md", "json"))
    headers = [("Content-Type", "application/json"), ("Cookie", "region=eu")]
    assert request_claims("POST", "/orders/42/cancel?notify=true", headers, b"{}") == documented


def test_a_stock_jwt_library_verifies_a_token_from_the_published_key(issuer):
    pem = issuer.key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    signer = Signer(pem, "k")
    key = jwt.PyJWK(signer.public_jwk())
    first, second = (jwt.decode_complete(signer.sign({"sub": "用户"}), key) for _ in range(2))
    assert "d" not in signer.public_jwk()
    assert first["header"] == {"alg": "ES256", "typ": "agent-context+jwt", "kid": "k"}
    assert first["payload"]["exp"] - first["payload"]["iat"] == 60
    assert first["payload"]["jti"] != second["payload"]["jti"]


def test_numbers_with_leading_zeros_keep_their_width():
    # About one coordinate, and one half of a signature, in 256 starts with a zero byte.
    for secret in range(1, 700):
        signer = Signer(ec.derive_private_key(secret, ec.SECP256R1()), "k")
        key, token = jwt.PyJWK(signer.public_jwk()), signer.sign({})
        assert jwt.decode(token, key, ["ES256"])["jti"]


def test_a_key_on_another_curve_is_refused():
    with pytest.raises(ValueError, match="P-256"):
        Signer(ec.generate_private_key(ec.SECP384R1()), "k")
