"""Staying up when there is too much to do. The proxy and the gateway share it."""
