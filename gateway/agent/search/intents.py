"""What a request asks to have done and what an operation does, from general knowledge of verbs and of HTTP."""

import re
from enum import IntFlag, auto

from gateway.sources.interface import Tool
from sidecar.binding import READ_METHODS


class Purpose(IntFlag):
    """The kinds of thing that an operation can do. A verb may mean several."""

    READ = auto()
    CREATE = auto()
    CHANGE = auto()
    REMOVE = auto()
    OWN = auto()
    """About the caller's own things."""


_VERBS = {
    Purpose.READ: "get list show find search fetch retrieve read view see check look tell give what which who how "
    "查 看 获取 列 搜 找 哪 多少 什么 谁",
    Purpose.CREATE: "create add make new insert register submit 创建 新建 新增 加 建立",
    Purpose.CHANGE: "update change edit modify set rename replace adjust 改 更新 编辑 设置 换 调整",
    Purpose.REMOVE: "delete remove erase drop clear discard cancel revoke rid 删 移除 清 取消 去掉 撤销",
}
_ENGLISH = {word: intent for intent, words in _VERBS.items() for word in words.split() if word.isascii()}
_ENGLISH |= dict.fromkeys(("my", "mine", "myself", "i"), Purpose.OWN)
_CHINESE = {word: intent for intent, words in _VERBS.items() for word in words.split() if not word.isascii()}
_CHINESE["我的"] = Purpose.OWN
_METHODS = {
    "POST": Purpose.CREATE,
    "PUT": Purpose.CREATE | Purpose.CHANGE,
    "PATCH": Purpose.CHANGE,
    "DELETE": Purpose.REMOVE,
}
_FIRST_WORD = re.compile(r"[A-Z]?[a-z]+")
_LETTERS = re.compile(r"[a-z]+")
_OWN = re.compile(r"/(?:me|my|self|whoami)(?:/|$)|(?:current|authenticated|logged.in) user|当前用户|我的|个人", re.I)


def asked(text: str) -> int:
    """The `Purpose` flags that a request's words show."""
    text = text.lower()
    found = {_ENGLISH[word] for word in _ENGLISH.keys() & _LETTERS.findall(text)}
    if not text.isascii():
        found.update(intent for word, intent in _CHINESE.items() if word in text)
    return sum(found)


def served(tool: Tool) -> int:
    """A tool's `Purpose` flags. Some services use POST for everything, so its verb counts more than its method."""
    own = Purpose.OWN if _OWN.search(tool.path) or _OWN.search(tool.summary) else 0
    if tool.method in READ_METHODS:
        return int(Purpose.READ | own)
    found = Purpose.REMOVE if tool.method == "DELETE" else 0
    for words in (tool.description, tool.short_name):
        if first := _FIRST_WORD.match(words):
            verb = first[0].lower()
            found |= _ENGLISH.get(verb) or _ENGLISH.get(verb.removesuffix("s")) or 0
    found |= sum({intent for word, intent in _CHINESE.items() if tool.summary.startswith(word)})
    return int((found or _METHODS.get(tool.method, 0)) | own)
