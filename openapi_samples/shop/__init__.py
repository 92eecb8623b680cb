"""A sample shop with orders, customers and refunds, kept in memory."""

from openapi_samples.shop.app import create_app

__all__ = ["create_app"]
