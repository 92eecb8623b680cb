"""Who was erased in the last hour, so that every replica drops what it still holds of them in memory."""

from gateway.domain.text import digest
from gateway.store.database import Transaction

_KEPT_SECONDS = 3600


def mark_of(tenant: str, user: str) -> str:
    return digest("erased", tenant, user)


def note(transaction: Transaction, tenant: str, user: str) -> None:
    sql = "INSERT INTO erased (mark, at) VALUES (?, clock()) ON CONFLICT (mark) DO UPDATE SET at = excluded.at"
    transaction.change(sql, mark_of(tenant, user))


def lately(transaction: Transaction) -> dict[str, float]:
    """When each was erased, by their mark."""
    return dict(transaction.rows("SELECT mark, at FROM erased"))


def expire(transaction: Transaction) -> None:
    """A mark could confirm a guess at the name, so it does not stay."""
    transaction.change("DELETE FROM erased WHERE at < clock() - ?", _KEPT_SECONDS)
