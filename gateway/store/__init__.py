"""The event log and the execution log."""
