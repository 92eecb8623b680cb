"""Idempotency-Key support for a service that has none. docs/dedupe.md is its specification."""
