"""A model's text in, a valid call or an exact error out. No I/O."""

from parsing._envelope import Envelope, Piece
from parsing._names import match_name
from parsing._parser import Parser
from parsing._results import InvalidCall, InvalidSchema, Parsed, Repair
from parsing._schema import Schema

__all__ = [
    "Envelope",
    "InvalidCall",
    "InvalidSchema",
    "Parsed",
    "Parser",
    "Piece",
    "Repair",
    "Schema",
    "match_name",
]
