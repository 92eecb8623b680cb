"""The `toolway sidecar` command."""

import math
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import typer

from sidecar.token import DEFAULT_ISSUER

sidecar = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _option(flag: str, metavar: str | None, help: str, **more: Any) -> Any:
    variable = "TOOLWAY_SIDECAR_" + flag.upper().replace("-", "_")
    return typer.Option(f"--{flag}", envvar=variable, metavar=metavar, help=help, **more)


def _seconds(flag: str, help: str) -> Any:
    def positive(value: float) -> float:
        if not 0 < value < math.inf:
            raise typer.BadParameter("must be a number of seconds above zero")
        return value

    return _option(flag, "SECONDS", help, callback=positive)


@sidecar.command(name="sidecar")
def run(
    upstream: Annotated[str, _option("upstream", "URL", "The service's scheme, host and port, with no path.")],
    audience: Annotated[str, _option("audience", "NAME", "The service's name in the gateway's settings.")],
    jwks: Annotated[str, _option("jwks", "URL", "The gateway's /.well-known/jwks.json.")],
    host: Annotated[str, _option("host", "ADDRESS", "The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, _option("port", "PORT", "The port, for plain HTTP/1.1.", min=0, max=65535)] = 9000,
    issuer: Annotated[str, _option("issuer", "NAME", "The gateway's issuer setting.")] = DEFAULT_ISSUER,
    mode: Annotated[
        Literal["require", "optional"],
        _option("mode", None, "`optional` also passes requests with no token, but none with a bad one."),
    ] = "require",
    public: Annotated[list[str] | None, _option("public", "PATH", "An exact path open to all. Repeatable.")] = None,
    redis: Annotated[str | None, _option("redis", "URL", "Make a token work once across replicas.")] = None,
    require_approval: Annotated[bool, _option("require-approval", None, "Refuse unapproved signed writes.")] = False,
    reads: Annotated[
        list[str] | None, _option("reads", "'METHOD /path'", "An operation that needs no approval. Repeatable.")
    ] = None,
    enforce: Annotated[str | None, _option("enforce", "DOCUMENT", "Hold requests to this OpenAPI document.")] = None,
    dedupe: Annotated[
        str | None, _option("dedupe", "FILE|REDIS_URL", "Honour Idempotency-Key, and keep the keys here.")
    ] = None,
    dedupe_expiry: Annotated[float, _seconds("dedupe-expiry", "How long a key is remembered.")] = 86400,
    forwarded_from: Annotated[
        list[str] | None, _option("forwarded-from", "NAME", "A service that may pass a context on. Repeatable.")
    ] = None,
    max_body_bytes: Annotated[
        int, _option("max-body-bytes", "N", "The largest signed body, which is held in memory. Others stream.", min=0)
    ] = 32 * 2**20,
    root_path: Annotated[
        str,
        _option("root-path", "PREFIX", "What a proxy in front strips. It is put back only to verify and for --public."),
    ] = "",
    timeout: Annotated[
        float,
        _seconds("timeout", "How long the service may send or read nothing. Event streams and WebSockets are exempt."),
    ] = 300,
    client_timeout: Annotated[float, _seconds("client-timeout", "How long a client may stall.")] = 30,
    drain: Annotated[
        float,
        _seconds(
            "drain", "How long open requests may run after SIGTERM. New ones are refused; WebSockets close with 1012."
        ),
    ] = 25,
) -> None:
    """Verify X-Agent-Context in front of a service, as a reverse proxy.

    Each flag is also an environment variable: --dedupe-expiry is `TOOLWAY_SIDECAR_DEDUPE_EXPIRY`. Separate the items of
    a list with spaces, as in `TOOLWAY_SIDECAR_READS="POST /search POST /quote"`. Put a Redis URL with a password in its
    variable, where `ps` does not show it.

    The exit status is 2 for bad arguments, and 1 if the port cannot be opened.
    """
    # Imported here so that --help and a bad flag need not wait for the server's libraries.
    from sidecar.proxy.app import Proxy
    from sidecar.proxy.server import listen, serve

    if not audience.strip():
        raise typer.BadParameter("must not be empty", param_hint="--audience")
    if root_path and not (root_path.startswith("/") and root_path.isascii()):
        raise typer.BadParameter("must start with / and be percent-encoded", param_hint="--root-path")
    try:
        proxy = Proxy(
            upstream,
            timeout=timeout,
            audience=audience,
            jwks_url=jwks,
            issuer=issuer,
            mode=mode,
            public=public or (),
            redis=redis,
            require_approval=require_approval,
            reads=_operations(reads or ()),
            enforce=enforce,
            dedupe=dedupe,
            dedupe_expiry=dedupe_expiry,
            forwarded_from=forwarded_from or (),
            max_body_bytes=max_body_bytes,
        )
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    try:
        listener = listen(host, port)
    except OSError as error:
        typer.echo(f"Error: Cannot listen on {host} port {port}: {error.strerror}", err=True)
        raise typer.Exit(1) from None
    serve(proxy, listener, root_path=root_path.rstrip("/"), drain=drain, client_timeout=client_timeout)


def _operations(words: Iterable[str]) -> list[str]:
    """Join each method to its path again, since a list in the environment is split at every space."""
    operations: list[str] = []
    for word in words:
        if word.startswith("/") and operations and operations[-1].isalpha():
            operations[-1] += f" {word}"
        else:
            operations.append(word)
    return operations
