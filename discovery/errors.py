"""What can go wrong while making a tool or a request."""


class InvalidArgument(ValueError):
    """A value that cannot be sent safely. `pointer` is its JSON Pointer in the arguments."""

    def __init__(self, pointer: str, message: str) -> None:
        super().__init__(pointer, message)
        self.pointer = pointer
        self.message = message

    def __str__(self) -> str:
        return f"{self.pointer}: {self.message}" if self.pointer else self.message


class Unusable(Exception):
    """A part of a document that cannot work. The message is the reason given to the user."""


def child(pointer: str, name: object) -> str:
    return f"{pointer}/{str(name).replace('~', '~0').replace('/', '~1')}"
