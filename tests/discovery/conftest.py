import socket

import pytest


@pytest.fixture
def offline(monkeypatch):
    """Refuses every connection, and fails the test even if a library hides the refusal."""
    attempts = []

    def refuse(*arguments, **_):
        attempts.append(arguments)
        raise OSError("this test makes no connections")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    yield
    assert not attempts
