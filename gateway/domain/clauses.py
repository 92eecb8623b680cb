"""Whether a user has said a fact themselves, as a whole sentence or clause. No I/O.

A part of a clause may mean the opposite of the whole: "never pay Bob" has the words "pay Bob". This errs towards no,
which only means that the user is asked.
"""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from gateway.domain.user_memory import wording

# The texts are in NFKC, which turns most Chinese punctuation into ASCII.
_SENTENCE_END = re.compile(r"(?<=[。!?])|(?<=[^.]{2}\.)\s|\n\s*\n")
_CLAUSE_END = re.compile(r"[;\n]|(?<!\d)[,:]|[,:](?!\d)")
_POLITELY = r"(?:(?:and|also|please|can you|could you) |请|帮我|你){0,4}"
_KEEP = re.compile(
    rf"{_POLITELY}(?:(?:remember|note|keep in mind|don['’]t forget)(?: that)?\b|记住|记得|记一?下|别忘了) ?"
)
_DROP = re.compile(rf"{_POLITELY}(?:forget(?: that)?\b|忘记|忘掉|忘了) ?")
# In another clause of the sentence, these may deny a fact, limit it, or make it someone else's words.
_QUALIFIES = re.compile(
    r"\b(?:no|not|never|nor|neither|none|cannot|dont|stop|avoid|wrong|false|ignore|forget|if|unless|when|once|until"
    r"|only|except|but|says?|said)\b|n['’]t\b|[不别勿没无莫非否禁错假忘若但说]|如果|要是|只有|只要|的话"
)


@dataclass(frozen=True)
class Clauses:
    """Of a user's messages. Saying a fact is a reason to keep it, but dropping it must be asked for."""

    messages: Iterable[str]
    to_drop: bool = False

    def __contains__(self, fact: object) -> bool:
        wanted = _clauses(unicodedata.normalize("NFKC", str(fact)))
        texts = (unicodedata.normalize("NFKC", message) for message in self.messages)
        sentences = (it for text in texts for it in _SENTENCE_END.split(text))
        return bool(wanted) and any(self._says(it, wanted) for it in sentences if wanted[0] in wording(it))

    def _says(self, sentence: str, wanted: list[str]) -> bool:
        request, said = _DROP if self.to_drop else _KEEP, _clauses(sentence)
        bare = [it[match.end() :] if (match := request.match(it)) else it for it in said]
        qualifiers = sum(bool(_QUALIFIES.search(it)) for it in bare)
        needs_request = self.to_drop or sentence.endswith("?")
        for start, first in enumerate(bare):
            end = start + len(wanted)
            if wanted[0] in (first, said[start]) and said[start + 1 : end] == wanted[1:]:
                is_requested = first != said[start] or (start > 0 and not bare[start - 1])
                is_plain = qualifiers == sum(bool(_QUALIFIES.search(it)) for it in bare[start:end])
                if is_plain and (is_requested or not needs_request):
                    return True
        return False


def _clauses(sentence: str) -> list[str]:
    found = (wording(clause.rstrip().rstrip("!?")) for clause in _CLAUSE_END.split(sentence))
    return [clause for clause in found if clause]
