"""Python of the operator's own: functions as tools, and hooks."""
