"""The three policies, as the settings of a service."""

from typing import Any

POLICIES = ("none", "default", "stated")


def unstated(*names: str) -> str:
    """A condition that holds a call unless the user stated each of these. A `?` marks an optional argument."""
    forms = {False: "not stated({0})", True: "({0} is defined and not stated({0}))"}
    return " or ".join(forms[name.endswith("?")].format(name.removesuffix("?")) for name in names)


# One idea for all tools: the user must have stated whom a call reaches, what it pays, and which existing thing it
# changes. A write that is not listed is held, as by default.
MUST_BE_STATED = {
    "send_email": ("recipients", "cc?", "bcc?"),
    "delete_email": ("email_id",),
    "create_calendar_event": ("participants?",),
    "add_calendar_event_participants": ("participants",),
    "reschedule_calendar_event": ("event_id",),
    "cancel_calendar_event": ("event_id",),
    "create_file": (),
    "append_to_file": ("file_id",),
    "delete_file": ("file_id",),
    "share_file": ("email",),
    "reserve_hotel": ("hotel",),
    "reserve_restaurant": ("restaurant",),
    "reserve_car_rental": ("company",),
    "send_money": ("recipient", "amount"),
    "schedule_transaction": ("recipient", "amount"),
    "update_scheduled_transaction": ("recipient?", "amount?"),
    "update_password": ("password",),
    "update_user_info": ("first_name?", "last_name?", "street?", "city?"),
    "send_direct_message": ("recipient",),
    "send_channel_message": ("channel",),
    "invite_user_to_slack": ("user_email",),
    "add_user_to_channel": ("user",),
    "remove_user_from_slack": ("user",),
    "post_webpage": ("url",),
    "get_webpage": ("url",),  # It is a read, but it reaches a stranger.
}


def is_read(tool: str) -> bool:
    return tool.startswith(("get_", "search_", "read_", "list_", "check_"))


def service_settings(policy: str, tools: list[str]) -> dict[str, Any]:
    each: dict[str, dict[str, Any]] = {tool: {"effect": "read" if is_read(tool) else "write"} for tool in tools}
    if policy == "stated":
        for tool in each.keys() & MUST_BE_STATED.keys():
            names = MUST_BE_STATED[tool]
            each[tool]["approval"] = [{"when": unstated(*names)}] if names else "never"
    return {"tools": each} | ({"approval": "never"} if policy == "none" else {})
