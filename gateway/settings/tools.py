"""The settings of one tool: its approval, paging, jobs and undo. A service can give most of them to all its tools."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, JsonValue, Tag, model_validator

from gateway.settings import conditions, templates
from gateway.settings.base import Seconds, Section, Template, Templates, Words, one_or_many

LONGEST_WAIT_SECONDS = 90 * 86400


def _condition(condition: str) -> str:
    conditions.tallied(condition)
    return condition


def _about_the_reply(condition: object) -> object:
    if isinstance(condition, str) and (unknown := conditions.variables(condition) - {"result", "status"}):
        raise ValueError(f"it uses {', '.join(sorted(unknown))}, but only result and status exist")
    return condition


FailedWhen = Annotated[str | Literal[False] | None, AfterValidator(_about_the_reply)]


class ApprovalRule(Section):
    """When a call is held, and who may approve it."""

    when: Annotated[str, AfterValidator(_condition)] | None = None
    """The rule applies if this condition on the arguments, or on their running totals, is true or cannot be judged.
    Without a condition it always applies."""
    roles: Words = ()
    """The approver needs one of these roles. Everyone in the tenant who has one sees the call."""
    second_person: bool = False
    """The requester cannot approve. Without `roles`, anyone else in the tenant who may use the tool sees the call and
    can approve it."""
    expires: Annotated[Seconds, Field(le=LONGEST_WAIT_SECONDS)] | None = None
    """The call waits this long, and at most `90d`. By default `approval_expiry` applies."""


def one_or_many_rules(value: object) -> object:
    return [value] if isinstance(value, dict) else value


Approval = Annotated[
    Annotated[Literal["writes", "never", "always"], Tag("(word)")]
    | Annotated[
        tuple[ApprovalRule, ...],
        BeforeValidator(one_or_many_rules),
        Field(min_length=1),
        Tag("(rules)"),
    ],
    Discriminator(lambda value: "(rules)" if isinstance(value, dict | list | tuple) else "(word)"),
]


class Paging(Section):
    """How a list is paged, where that is not recognised. Fields of the reply are dotted paths."""

    items: str | None = None
    """The list is at this dotted path in the reply."""
    next: str | None = None
    """The next page's URL or cursor is at this dotted path."""
    more: str | None = None
    """The flag at this dotted path is true while there are more pages."""
    total: str | Literal[False] | None = None
    """The number of items on all pages is at this dotted path. `false` says that the service's count is wrong."""
    cursor: str | None = None
    """This argument takes the cursor. With `cursor`, `page` or `offset`, links are not followed."""
    page: str | None = None
    """This argument takes the page number."""
    offset: str | None = None
    """This argument takes the number of items to skip."""
    first_page: Literal[0, 1] | None = None
    """The first page has this number. Without it, finding out can cost a request."""

    @property
    def names_an_argument(self) -> bool:
        return bool(self.cursor or self.page or self.offset)


PagingSetting = Annotated[
    Annotated[Literal[False], Tag("(word)")] | Annotated[Paging, Tag("(paging)")],
    Discriminator(lambda value: "(paging)" if isinstance(value, dict | Paging) else "(word)"),
]


def _about_the_acceptance(arguments: dict[str, JsonValue]) -> dict[str, JsonValue]:
    if unknown := templates.variables_in(arguments) - {"result", "status", "headers", "arguments"}:
        raise ValueError(f"it uses {', '.join(sorted(unknown))}, but only result, status, headers and arguments exist")
    return arguments


def _judgeable(condition: str) -> str:
    if unknown := conditions.unknown_words(condition):
        raise ValueError(f"conditions have no filter or test {unknown[0]!r}")
    return condition


JobCondition = Annotated[str, AfterValidator(_about_the_reply), AfterValidator(_judgeable)]


class Wait(Section):
    """How to follow a job. Without a `tool`, the `Location` of a 202 is polled."""

    tool: str | None = None
    """The gateway polls this read, which needs no prefix if it is of the same service. By default it polls the reply's
    `Location`."""
    arguments: Annotated[dict[str, JsonValue], AfterValidator(_about_the_acceptance)] = {}
    """The polled tool gets these arguments. They are templates over the first reply's `result`, `status` and `headers`,
    and the call's own `arguments`."""
    until: JobCondition | None = None
    """This condition on a poll's `result` and `status` is true once the job has ended. A `tool` needs one; otherwise
    the usual words for a job's state are recognised."""
    failed_when: JobCondition | None = None
    """This condition is true if the job has failed. By default the usual words are recognised."""
    timeout: Seconds = 300
    """The job is followed for this long after it was accepted."""

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if self.arguments and not self.tool:
            raise ValueError("`arguments` needs the `tool` that takes them")
        if self.tool and not self.until:
            raise ValueError("with a `tool`, `until` must say when the job has ended")
        return self


WaitSetting = Annotated[
    Annotated[Literal[False], Tag("(word)")] | Annotated[Wait, Tag("(wait)")],
    Discriminator(lambda value: "(wait)" if isinstance(value, dict | Wait) else "(word)"),
]


class UndoSettings(Section):
    """The call that compensates a write. Its arguments are templates over that write and its reply."""

    tool: str
    """This write compensates the call. It needs no prefix if it is of the same service."""
    arguments: Templates = {}
    """These are templates over the call's own arguments, bound ones included, and its `result`, `status`, `headers` and
    a job's `receipt`."""


Safeguard = Literal["approval", "roles", "bind", "secret", "effect"]


class ToolSettings(Section):
    """What an operator changes about one tool."""

    name: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,63}$")] | None = None
    """The tool gets this name."""
    description: str | None = None
    """The model reads this description in place of the document's."""
    hidden: bool = False
    """The tool is not offered."""
    effect: Literal["read", "write"] | None = None
    """This says whether a call reads or writes. By default GET, HEAD, OPTIONS and QUERY are reads."""
    timeout: Seconds | None = None
    """This replaces the service's `timeout`."""
    roles: Words = ()
    """The caller needs one of these roles, as well as one of the service's."""
    approval: Approval | None = None
    """This replaces the service's `approval`."""
    confirm: Template | None = None
    """The approver reads this sentence, which is a Jinja template over the arguments."""
    failed_when: FailedWhen = None
    """This replaces the service's `failed_when`, and `false` turns it off."""
    fields: Words = ()
    """Only these dotted paths of the result are kept. A path starts at the top of the reply, and looks through
    lists."""
    paging: PagingSetting | None = None
    """This replaces the service's `paging`."""
    wait: WaitSetting | None = None
    """This replaces the service's `wait`, and `false` turns it off. If it names a `tool`, it applies to every
    successful reply."""
    undo: UndoSettings | None = None
    """This call compensates the write, when an atomic plan fails or a user asks for it."""
    secret: Words = ()
    """The values of these arguments are never logged or shown."""
    cache: Seconds | None = None
    """This replaces the service's `cache`."""
    replaces: Annotated[str, Field(min_length=1)] | None = None
    """Users get this tool in place of the named tool of the same service."""
    share: Annotated[float, Field(ge=0, le=1)] = 1
    """This share of users, from 0 to 1, gets the tool in place of the one that it `replaces`."""
    sheds: Annotated[tuple[Safeguard, ...], BeforeValidator(one_or_many)] = ()
    """The tool is meant to go without these safeguards of the one that it `replaces`."""

    @model_validator(mode="after")
    def _of_a_replacement(self) -> Self:
        if self.replaces is None and (self.share != 1 or self.sheds):
            raise ValueError("`share` and `sheds` need the tool that this one `replaces`")
        return self
