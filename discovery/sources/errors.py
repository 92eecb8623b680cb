"""Why a source was not read. Messages never hold a URL's query, its password or a header."""


class SourceError(Exception):
    """A source could not be read, or is not an OpenAPI document."""


class Absent(SourceError):
    """The file is not there, or may not be read from here. Waiting will not mend it."""


class Unreachable(SourceError):
    """No answer came from the server."""


class OverBudget(SourceError):
    """The read as a whole has used up its time, bytes or files."""
