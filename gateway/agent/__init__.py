"""The run: a state machine over a conversation's events."""
