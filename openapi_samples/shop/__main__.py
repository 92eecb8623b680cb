import argparse

import uvicorn

from openapi_samples.shop import create_app


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m openapi_samples.shop", description="Run the sample shop.")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8081)
    parser.add_argument(
        "--jwks",
        metavar="URL",
        help="the gateway's /.well-known/jwks.json; without it the shop trusts plain X-Agent-* headers",
    )
    parser.add_argument("--audience", default="shop", help="the service's name in the gateway (default: shop)")
    options = parser.parse_args()
    try:
        app = create_app(options.jwks, options.audience)
    except ValueError as error:
        parser.error(str(error))
    uvicorn.run(app, host=options.host, port=options.port)


if __name__ == "__main__":
    main()
