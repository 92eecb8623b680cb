"""Finds the few tools that a request needs among thousands. No I/O."""

from gateway.search.index import Index

__all__ = ["Index"]
