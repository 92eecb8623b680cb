"""Old conversations and log rows, in a folder or object storage."""
