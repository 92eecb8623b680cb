from typing import Annotated

from pydantic import Field

import gateway

NOTES: list[tuple[str, str]] = []


@gateway.tool(effect="read")
def shipping_cost(kilograms: Annotated[float, Field(gt=0)], express: bool = False) -> float:
    """What a parcel costs to send, in dollars."""
    return round(4 + kilograms * (3 if express else 1), 2)


@gateway.tool
async def leave_note(text: str, context: gateway.Context) -> str:
    """Leave a note for the staff."""
    NOTES.append((context.user, text))
    return "Noted."
