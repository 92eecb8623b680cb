"""Holding requests to the service's own OpenAPI document. It is imported only for `enforce`."""
