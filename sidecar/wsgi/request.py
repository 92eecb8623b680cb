"""A WSGI request's head and body, in the form that the checks need. Texts in an `environ` are bytes read as Latin-1."""

import contextlib
import io
from collections.abc import Iterator
from urllib.parse import quote, unquote
from wsgiref.types import WSGIEnvironment

from sidecar.binding import RequestHead
from sidecar.headers import signed_text
from sidecar.refusal import Refusal
from sidecar.request import PATH_CHARACTERS, too_large

_READ_BYTES = 64 * 1024


def request_head(environ: WSGIEnvironment) -> RequestHead:
    prefix, path = environ.get("SCRIPT_NAME", ""), environ.get("PATH_INFO", "")
    raw_path = _raw_path(environ, prefix, path)
    return RequestHead(
        method=environ["REQUEST_METHOD"],
        path=_text(raw_path or _encoded(prefix + path)),
        query=_text(environ.get("QUERY_STRING", "")),
        headers=[(name.lower().replace("_", "-"), _text(value)) for name, value in _headers(environ)],
        path_is_raw=bool(raw_path),
    )


def _raw_path(environ: WSGIEnvironment, prefix: str, path: str) -> str | None:
    """WSGI defines no raw path, but most servers add one. It counts only if it is what the application will route."""
    raw: str = (environ.get("RAW_URI") or environ.get("REQUEST_URI") or "").partition("?")[0]
    decoded = unquote(raw, "latin-1")
    if decoded == prefix + path:
        return raw
    # A proxy in front has stripped the prefix.
    return _encoded(prefix) + raw if raw and decoded == path else None


def _headers(environ: WSGIEnvironment) -> Iterator[tuple[str, str]]:
    for key, value in environ.items():
        if key in ("CONTENT_TYPE", "CONTENT_LENGTH"):
            if value and not (key == "CONTENT_TYPE" and _type_is_invented(environ)):
                yield key, value
        elif key in ("HTTP_CONTENT_TYPE", "HTTP_CONTENT_LENGTH") and value == environ.get(key.removeprefix("HTTP_")):
            continue  # nginx passes these two headers under both keys.
        elif key.startswith("HTTP_"):
            yield key.removeprefix("HTTP_"), value


def _type_is_invented(environ: WSGIEnvironment) -> bool:
    """The standard library's server, which Django's `runserver` uses, reports a missing type as text/plain."""
    is_standard = environ.get("SERVER_SOFTWARE", "").startswith("WSGIServer/")
    return bool(is_standard and environ["CONTENT_TYPE"] == "text/plain" and not _stated_length(environ))


def _stated_length(environ: WSGIEnvironment) -> int | None:
    with contextlib.suppress(ValueError):
        return max(0, int(environ.get("CONTENT_LENGTH") or ""))
    return None


def _encoded(path: str) -> str:
    return quote(path, safe=PATH_CHARACTERS, encoding="latin-1")


def _text(value: str) -> str:
    return signed_text(value.encode("latin-1"))


class BufferedBody:
    """Reads a body for the verifier, and puts it back into `environ`. One that is never read just streams."""

    def __init__(self, environ: WSGIEnvironment, limit: int) -> None:
        self._environ = environ
        self._limit = limit
        self._held: bytes | None = None

    async def read(self) -> bytes:
        if self._held is None:
            try:
                self._held = b"".join(self._chunks())
            except OSError:
                raise Refusal("body_mismatch", "The body broke off before its end.") from None
            # Django reads only a body of a stated length, so it would take a chunked one as empty.
            if self._environ.pop("HTTP_TRANSFER_ENCODING", None) or self._held:
                self._environ["CONTENT_LENGTH"] = str(len(self._held))
            self._environ["wsgi.input"] = io.BytesIO(self._held)
        return self._held

    def discard(self) -> None:
        """Read past a body that nobody wants, unless it is over the limit."""
        with contextlib.suppress(OSError, Refusal):
            for _ in self._chunks():
                pass

    def _chunks(self) -> Iterator[bytes]:
        stated = _stated_length(self._environ)
        if stated is None and not self._environ.get("wsgi.input_terminated"):
            return  # Such an input is the connection itself, and reading it would wait for ever.
        if stated is not None and stated > self._limit:
            raise too_large(self._limit)
        size, most = 0, self._limit + 1 if stated is None else stated
        while size < most and (chunk := self._environ["wsgi.input"].read(min(most - size, _READ_BYTES))):
            size += len(chunk)
            yield chunk
        if size > self._limit:
            raise too_large(self._limit)
        if stated is not None and size < stated:
            raise ConnectionAbortedError
