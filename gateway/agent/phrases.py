"""What the gateway itself says to a user, in the language of their message."""

import re

_CHINESE = re.compile("[\u4e00-\u9fff]")
_JAPANESE = re.compile("[\u3040-\u30ff]")

_PHRASES = {
    "rules_only": ("I can help with messages like these:\n{examples}", "我可以处理这样的消息：\n{examples}"),
    "max_steps": (
        "I stopped after {count} steps without finishing. Ask me to go on, or narrow the request.",
        "已执行 {count} 步，仍未完成，因此停止。可以让我继续，或缩小请求范围。",
    ),
    "max_corrections": (
        "I stopped because I could not make a valid tool call. Please rephrase the request.",
        "无法生成有效的工具调用，因此停止。请换一种说法。",
    ),
    "refused": ("The model declined to answer.", "模型拒绝回答。"),
    "cut_off": ("The answer was cut off at the model's output limit.", "回答达到模型的输出上限，已被截断。"),
    "expired": ("The approval expired, so {tool} was not run.", "审批已过期，{tool} 未执行。"),
    "denied": ("{tool} was denied, so nothing was changed.", "{tool} 已被拒绝，未做任何更改。"),
    "withdrawn": (
        "Your new message withdrew {tool}, which was waiting for approval. It was not run.",
        "新消息撤回了等待审批的 {tool}，该操作未执行。",
    ),
    "unknown": (
        "It is unknown whether {tool} took effect. Check before you ask for it again.",
        "无法确定 {tool} 是否已生效。再次请求之前请先核实。",
    ),
    "sign_in": (
        "This is waiting for you to sign in. Open the conversation again to go on.",
        "此操作正在等待您登录。请重新打开对话以继续。",
    ),
    "repeat": ("An earlier attempt may already have taken effect. ", "之前的尝试可能已经生效。"),
    "not_done": ("{tool} did not succeed: {detail}", "{tool} 未成功：{detail}"),
    "done": ("{tool} is done.", "{tool} 已完成。"),
}


def phrase(key: str, user_message: str, **values: object) -> str:
    english, chinese = _PHRASES[key]
    in_chinese = _CHINESE.search(user_message) and not _JAPANESE.search(user_message)
    return (chinese if in_chinese else english).format(**values)
