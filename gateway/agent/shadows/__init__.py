"""Shadows: a candidate agent answers a share of real messages too, unseen and without effect."""
