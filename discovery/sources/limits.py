"""What one source may cost."""

MEGABYTE = 1024 * 1024
MAX_BYTES = 64 * MEGABYTE
MAX_DEPTH = 128
MAX_FILES = 5_000
MAX_REDIRECTS = 5
MAX_COPIED_VALUES = 1_000_000
"""Values that one file's YAML aliases, or one overlay, may add."""
