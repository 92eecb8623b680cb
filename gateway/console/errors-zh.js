// The gateway's errors in Chinese. It words them in English, each with a code that does not change.

const PROBLEMS = {
  already_decided: "此操作已被处理。",
  erasure_incomplete: "删除尚未完成。请排除原因后再次执行。",
  already_written: "此操作已经执行过，不会再次执行。",
  budget_exceeded: "用量额度已用完，请在恢复后再试。",
  busy: "此对话正在处理中，请稍后再试。",
  cancelled: "已取消。",
  expired: "审批已过期，请重新发起。",
  forbidden: "您没有执行此操作的权限。",
  foreign_origin: "此页面的来源不在网关的 cors_origins 中。",
  in_doubt: "有一步的结果不明，须先人工核实。",
  internal: "网关出错，原因见其日志。",
  interrupted: "处理多次中断，已放弃。",
  invalid_call: "参数无效",
  invalid_answer: "未能得到符合 JSON Schema 的回答",
  invalid_request: "请求无效",
  issuer_unavailable: "暂时无法连接身份提供方。",
  key_reused: "此请求与之前使用同一标识的请求不一致。",
  may_not_approve: "您无权批准此操作。",
  message_refused: "此处不允许发送这条消息。",
  model_not_found: "没有这个智能体。",
  model_unavailable: "模型暂不可用，请稍后再试。",
  no_model: "尚未配置模型。",
  no_undo: "此操作不支持撤销。",
  not_done: "只能撤销已完成的操作。",
  not_found: "未找到，可能已过期或被删除。",
  not_local: "未设置登录时，网关只接受本机的请求。",
  nothing_left: "此计划没有可继续的步骤。",
  other_agent: "此对话属于另一个智能体。",
  outcome_unknown: "无法确定此请求的结果，它仍可能被执行。请勿重复提交。",
  overloaded: "网关繁忙，请稍后再试。",
  rate_limited: "请求过于频繁，请稍后再试。",
  store_unavailable: "存储暂不可用，请稍后再试。",
  timeout: "处理超时。",
  too_large: "内容过大，超出限制。",
  unauthorized: "凭据无效或已过期，请重新登录。",
  undone: "此计划已被撤销，请重新提交。",
  unseen_approval: "有一项操作正在等待审批，发送此消息会将其撤回。请先查看。",
  unsupported: "不支持此内容。",
  unsupported_parameter: "不支持此参数。",
  wrong_method: "此地址不支持该请求方法。",
};

// The commonest faults of an argument. Any other stays in the parser's own words.
const FAULTS = [
  [/missing required fields? /, "缺少必填项 "],
  [/unknown (argument|field)/, "没有这个参数"],
  [/; did you mean (.*)\?/, "，是否指 $1？"],
  [/must be at least /, "不得小于 "],
  [/must be at most /, "不得大于 "],
  [/must be greater than /, "须大于 "],
  [/must be less than /, "须小于 "],
  [/must have at least (\S+) (character|item|field)\(s\)/, "长度至少为 $1"],
  [/must have at most (\S+) (character|item|field)\(s\)/, "长度至多为 $1"],
  [/must match the pattern /, "须符合格式 "],
  [/expected one of /, "应为以下之一："],
  [/expected an integer/, "应为整数"],
  [/expected a number/, "应为数字"],
  [/expected a string/, "应为文本"],
  [/expected an object/, "应为对象"],
  [/expected an array/, "应为列表"],
  [/expected true or false/, "应为 true 或 false"],
  [/, got /, "，实际为 "],
];

const fault = (detail) => FAULTS.reduce((text, [english, chinese]) => text.replace(english, chinese), detail);

export function problem(code, detail) {
  if (code.startsWith("invalid_")) return `${PROBLEMS[code]}：${fault(detail)}`;
  return PROBLEMS[code] ?? detail;
}

const OUTCOMES = {
  done: "调用已完成，但结果不完整。",
  accepted: "服务已受理，但尚不确定是否完成。",
  failed: "调用失败。",
  unknown: "未能确认结果。",
  refused: "此调用不被允许，未发送。",
  withdrawn: "此调用已撤回，未发送。",
  expired: "审批已过期，未发送。",
};

export function callError({ outcome, error, status, deniedBy, decisionReason }) {
  if (outcome === "denied") return `${deniedBy} 拒绝了此调用${decisionReason ? `：${decisionReason}` : "。"}`;
  if (outcome === "invalid") return `${PROBLEMS.invalid_call}：${fault(error)}`;
  return outcome === "failed" && status >= 300 ? `服务返回了错误（状态码 ${status}）。` : OUTCOMES[outcome];
}
