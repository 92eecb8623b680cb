"""Short samples of extending the gateway in Python."""
