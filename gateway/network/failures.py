"""Why a connection failed, in words that hold no secret. A library's own text can quote a URL or a header."""

import ssl

import aiohttp


def proxy_refusal(status: int) -> str:
    advice = "; check the user and password in its URL" if status == 407 else ""
    return f"the proxy answered {status}{advice}"


def proxy_failure(error: Exception, proxy: str | None) -> str | None:
    """The words for an error of aiohttp, or None if the proxy did not cause it."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return proxy_refusal(error.status)
    if proxy and isinstance(error, aiohttp.ClientConnectorDNSError):
        return "the proxy's name does not resolve"
    return "no connection to the proxy" if isinstance(error, aiohttp.ClientProxyConnectionError) else None


def tls_failure(error: BaseException | None) -> str | None:
    """The words for an error, or None if TLS is not among its causes."""
    while error:
        if isinstance(error, ssl.SSLCertVerificationError) and hasattr(error, "verify_message"):
            return f"its certificate is not trusted: {error.verify_message}"
        if isinstance(error, ssl.SSLError) and not error.__cause__:
            return "its TLS handshake failed"
        error = error.__cause__ or error.__context__
    return None
