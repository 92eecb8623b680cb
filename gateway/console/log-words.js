// The words of the Log view. They are apart from the others, so that the widget does not carry them.

import { inPageLanguage } from "./words.js";

const en = {
  filters: "Filters",
  moreFilters: "More filters",
  apply: "Search",
  clear: "Clear",
  any: "Any",
  exportAs: (format) => `Export ${format}`,
  exportCut: "The export was cut short, so nothing was saved.",
  kinds: { audit: "Audit records", write: "Writes", decision: "Decisions", removal: "Removals", calls: "All calls", all: "Everything" },
  kind: { call: "Call", write: "Write", decision: "Decision", removal: "Removal" },
  spans: { "1h": "The last hour", "24h": "The last day", "7d": "The last 7 days", "30d": "The last 30 days" },
  outcomes: { approved: "Approved", deleted: "Conversation deleted", retention: "Past retention", erased: "User erased", archived: "Archived" },
  fields: {
    kind: "Show", since: "Time", outcome: "Outcome", user: "User", tool: "Tool", tenant: "Tenant", agent: "Agent",
    approver: "Approver", trace: "Trace", fingerprint: "Kind of failure", key: "API key", credential: "Credential",
    door: "Door", decidedVia: "Decided through", reason: "Approver's reason", status: "Status", durationMs: "Duration",
    call: "Id", parent: "Belongs to", plan: "Plan", seq: "Number in the chain", hash: "Hash", input: "Arguments",
    output: "Result", repairs: "Repairs", error: "Error", removed: "Records concerned",
  },
  erased: "Erased user",
  contentGone: "The arguments were removed with their conversation or user.",
  orderedBy: (name) => `Ordered by ${name}`,
  decidedBy: (name) => `Decided by ${name}`,
  commonErrors: (count, more) => `Most common failures (${more ? `among the latest ${count}` : `${count} in all`})`,
  times: (count) => `${count} ×`,
  shown: (count, more) => `${count} shown${more ? ", and there are more" : ""}`,
  nothing: "Nothing matches",
  nothingHint: "Each write and each decision is recorded here. Reads are under “All calls”.",
};

const zh = {
  filters: "筛选",
  moreFilters: "更多筛选",
  apply: "查询",
  clear: "清除",
  any: "不限",
  exportAs: (format) => `导出 ${format}`,
  exportCut: "导出中断，未保存任何文件。",
  kinds: { audit: "审计记录", write: "写操作", decision: "审批决定", removal: "清除记录", calls: "所有调用", all: "全部" },
  kind: { call: "调用", write: "写操作", decision: "审批决定", removal: "清除" },
  spans: { "1h": "最近一小时", "24h": "最近一天", "7d": "最近 7 天", "30d": "最近 30 天" },
  outcomes: { approved: "已批准", deleted: "对话已删除", retention: "超过保留期", erased: "用户已抹除", archived: "已归档" },
  fields: {
    kind: "显示", since: "时间", outcome: "结果", user: "用户", tool: "工具", tenant: "租户", agent: "智能体",
    approver: "审批人", trace: "追踪 ID", fingerprint: "失败类型", key: "API 密钥", credential: "凭据",
    door: "入口", decidedVia: "审批入口", reason: "审批理由", status: "状态码", durationMs: "耗时",
    call: "ID", parent: "所属调用", plan: "计划", seq: "链中序号", hash: "哈希", input: "参数",
    output: "返回内容", repairs: "修正", error: "错误", removed: "涉及的记录",
  },
  erased: "已抹除的用户",
  contentGone: "参数已随对话或用户一并清除。",
  orderedBy: (name) => `操作人：${name}`,
  decidedBy: (name) => `审批人：${name}`,
  commonErrors: (count, more) => `最常见的失败（${more ? "最近" : "共"} ${count} 次）`,
  times: (count) => `${count} 次`,
  shown: (count, more) => `已显示 ${count} 条${more ? "，还有更多" : ""}`,
  nothing: "没有符合条件的记录",
  nothingHint: "每次写操作和审批决定都会记录在这里。读操作见“所有调用”。",
};

export const words = inPageLanguage(en, zh);
