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
    "invalid_answer": ("There is no answer that fits the JSON Schema.", "未能得到符合 JSON Schema 的回答。"),
    "hook_broke_answer": ("A check_answer hook changed it.", "check_answer 钩子修改了回答。"),
    "fallback_unfit": (
        "The model is unavailable, and the fallback answer does not fit the JSON Schema.",
        "模型暂不可用，且备用回答不符合 JSON Schema。",
    ),
    "user_budget": (
        "Your usage budget is spent. It renews at {when}.",
        "您的用量额度已用完，将于 {when} 恢复。",
    ),
    "tenant_budget": (
        "The shared usage budget is spent. It renews at {when}.",
        "共享的用量额度已用完，将于 {when} 恢复。",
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
    "accepted": ("{tool} was accepted.", "{tool} 已被受理。"),
    "waiting": ("{tool} was accepted. Waiting for its job to end.", "{tool} 已被受理，正在等待任务结束。"),
    "unfinished": (
        "{tool} was accepted, but is not known to have finished. Its job may still be running.",
        "{tool} 已被受理，但尚不确定是否已完成，任务可能仍在运行。",
    ),
    "sign_in": (
        "This is waiting for you to sign in. Open the conversation again to go on.",
        "此操作正在等待您登录。请重新打开对话以继续。",
    ),
    "fallback": ("The model is unavailable, so this is a fallback answer.", "模型暂不可用，这是备用回答。"),
    "recent_answer": (
        "The model is unavailable, so this is the answer that you got {minutes} min ago. It may be out of date.",
        "模型暂不可用，这是您 {minutes} 分钟前得到的回答，可能已过时。",
    ),
    "too_long": ("This message is too long for the model. Please shorten it.", "消息过长，超出模型的上下文，请缩短。"),
    "repeat": ("An earlier attempt may already have taken effect. ", "之前的尝试可能已经生效。"),
    "done_before": (
        "The same call was already made in the last hour. This would be another. ",
        "过去一小时内已执行过相同的调用，这将是另一次。",
    ),
    "reworded": (
        "This tool has run for this message before, with other arguments. This would be another. ",
        "此工具已为本条消息执行过（参数不同），这将是另一次。",
    ),
    "blocked": (
        "{tool} was not sent, because it follows {first}, which failed or may not have taken effect.",
        "{tool} 未发送，因为在它之前的 {first} 未成功或结果未知。",
    ),
    "not_done": ("{tool} did not succeed: {detail}", "{tool} 未成功：{detail}"),
    "done": ("{tool} is done.", "{tool} 已完成。"),
    "not_sent": ("{tool} was not sent.", "{tool} 未发送。"),
    "undo_done": ("An earlier call was undone by {tool}.", "此前的操作已通过 {tool} 撤销。"),
    "still_waits": (
        "{tool} still waits for approval. You will be told here what becomes of it.",
        "{tool} 仍在等待审批，结果会在此告知。",
    ),
    "approved_by": ("{by} approved {tool}.", "{by} 已批准 {tool}。"),
    "denied_by": ("{by} denied {tool}.", "{by} 已拒绝 {tool}。"),
    "their_reason": (" They said: {reason}", "理由：{reason}"),
    "plan_held": ("This plan needs approval for {count} steps: {tools}.", "此计划有 {count} 步需要审批：{tools}。"),
    "plan_done": ("The plan is done.", "计划已完成。"),
    "plan_failed": ("The plan stopped before its end.", "计划未执行完即已停止。"),
    "plan_undone": ("The plan stopped, and what it had done was undone.", "计划已停止，已完成的步骤均已撤销。"),
    "plan_unknown": (
        "The plan stopped with a step in doubt. A person must check it before anything is repeated.",
        "计划已停止，其中一步结果不明。再次执行之前须人工核实。",
    ),
    "stopped_at": ("Step {number} ({tool}) ended as {outcome}.", "第 {number} 步（{tool}）的结果是 {outcome}。"),
    "undo_stopped": (
        "The undo of step {number} ended as {outcome}, so a person must put the rest right.",
        "第 {number} 步的撤销结果是 {outcome}，其余须人工处理。",
    ),
    "steps_done": ("Steps done: {steps}.", "已完成的步骤：{steps}。"),
    "steps_undone": ("Steps undone: {steps}.", "已撤销的步骤：{steps}。"),
    "steps_in_doubt": ("Steps in doubt: {steps}.", "结果不明的步骤：{steps}。"),
    "steps_failed": ("Steps that failed: {steps}.", "失败的步骤：{steps}。"),
    "steps_not_sent": ("Steps not sent: {steps}.", "未发送的步骤：{steps}。"),
    "taken_up": (
        "This was already done by a plan that then stopped. This would be another. ",
        "此操作已在一个中途停止的计划中完成，这将是另一次。",
    ),
    "done_since": (
        "The same call has already been made. This would be another. ",
        "相同的调用已经执行过，这将是另一次。",
    ),
    # For doors with no approval control.
    "held": ("This needs approval:", "此操作需要审批："),
    "how": (
        "To run it, reply exactly `approve {code}`. Any other reply withdraws it.",
        "如需执行，请原样回复 `approve {code}`。其他任何回复都会撤回该操作。",
    ),
    "elsewhere": (
        "{why} It waits at `/v1/approvals/{id}`. Once it is approved there, reply `approve {code}` for the result."
        "{then}",
        "您无法在此批准（{why}）。该操作在 `/v1/approvals/{id}` 等待审批，获批后回复 `approve {code}` 查看结果。{then}",
    ),
    "or_withdrawn": (" Any other reply before that withdraws it.", "在此之前，其他任何回复都会撤回该操作。"),
    "or_talk_on": (
        " You can talk on meanwhile, or withdraw it with `withdraw {code}`.",
        "等待期间可以继续对话，或回复 `withdraw {code}` 撤回。",
    ),
    "how_all": (
        "To run all {count}, reply exactly `approve all {code}`.",
        "如需执行全部 {count} 项，请原样回复 `approve all {code}`。",
    ),
    "no_code": (
        "No call is waiting under that code, so this message ran nothing.",
        "该审批码没有对应的待审批操作，本条消息未执行任何操作。",
    ),
    "not_again": (
        "This same message was answered before, so {tools} was not sent again ({at}). To do it once more, say so.",
        "相同的消息此前已处理，{tools} 未再次发送（{at}）。如需再执行一次，请直接说明。",
    ),
    "sent_before": (
        "Note: {tools} was already sent for an earlier message with the same words.",
        "注意：此前内容相同的消息已发送过 {tools}。",
    ),
    "may_remember": ("Remember this for later conversations? “{fact}”", "要在以后的对话中记住这条内容吗？“{fact}”"),
    "may_forget": ("Forget this? “{fact}”", "要忘记这条内容吗？“{fact}”"),
    "fact_kept": ("Remembered for later conversations: “{fact}”", "已记住，以后的对话中会用到：“{fact}”"),
    "fact_dropped": ("Forgotten: “{fact}”", "已忘记：“{fact}”"),
    "write_failed": ("{tool} did not succeed.", "{tool} 未成功。"),
}


def phrase(key: str, user_message: str, **values: object) -> str:
    english, chinese = _PHRASES[key]
    in_chinese = _CHINESE.search(user_message) and not _JAPANESE.search(user_message)
    return (chinese if in_chinese else english).format(**values)
