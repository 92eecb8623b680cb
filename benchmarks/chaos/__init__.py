"""Kills real gateways while conversations write, then checks what was promised against what happened."""
