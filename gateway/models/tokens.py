"""Token counts without a tokenizer."""

import math
import string

_WORD_BYTES = (string.ascii_letters + " ").encode()


def estimate_tokens(text: str) -> int:
    """About 4 letters, 1.5 digits or signs, or one Chinese character to a token."""
    plain = text.encode("ascii", "ignore")
    signs = len(plain.translate(None, _WORD_BYTES))
    wide_bytes = len(text.encode("utf-8", "replace")) - len(plain)
    return math.ceil((len(plain) - signs) / 4.4 + signs / 1.5 + wide_bytes / 3)
