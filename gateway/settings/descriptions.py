"""The docstrings of the settings' fields.

pydantic can read them too, but would parse the source at every start.
"""

import ast
import inspect
from functools import cache
from itertools import pairwise

from gateway.settings.base import Section


@cache
def _docstrings(section: type[Section]) -> dict[str, str]:
    [definition] = ast.parse(inspect.getsource(section)).body
    found = {}
    for pair in pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=key)), ast.Expr(value=ast.Constant(value=str(text))):
                found[key] = " ".join(text.split())
    return found


def description(section: type[Section], key: str) -> str:
    """A field with no docstring has that of the field that it overrides."""
    bases = (base for base in section.__mro__ if issubclass(base, Section))
    return next((_docstrings(base)[key] for base in bases if key in _docstrings(base)), "")
