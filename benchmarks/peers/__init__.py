"""Toolway beside its peers, in one run."""
