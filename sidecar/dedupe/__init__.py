"""Idempotency-Key support for a service that has none. docs/topics/sidecar.md is its specification."""
