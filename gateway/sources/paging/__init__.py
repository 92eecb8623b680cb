"""Recognises a reply as one page of a list, and works out how to ask for the next. No I/O.

The document tells which arguments move through a list, and the reply tells whether there is more. Neither follows a
standard, so both are known by their usual names. Where they leave doubt, the page says so and is not called the last.
"""

from gateway.sources.paging.controls import Controls, find_controls
from gateway.sources.paging.pages import Pager, find_page
from gateway.sources.paging.signs import Reply

__all__ = ["Controls", "Pager", "Reply", "find_controls", "find_page"]
