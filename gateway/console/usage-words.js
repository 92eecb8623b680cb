// The words of Usage. They are apart from the others, which the widget has to carry.

import { locale } from "./words.js";

const en = {
  choose: { days: "Period", measure: "Chart", by: "Group by" },
  by: { user: "User", tenant: "Tenant", agent: "Agent", model: "Model" },
  groups: { guests: "Guests", erased: "Erased users" },
  lastDays: (count) => `${count} days`,
  tokens: "Tokens",
  cost: "Cost",
  calls: "Requests",
  inputTokens: "Input tokens",
  cachedInputTokens: "Of those, cached",
  outputTokens: "Output tokens",
  day: "Day",
  byDay: (measure) => `${measure} by day (UTC)`,
  grouped: (by) => `By ${by.toLowerCase()}`,
  chart: (title, day, amount) => `${title}. The highest is ${amount}, on ${day}.`,
  asTable: "Show the days as a table",
  estimated: (count) => `Requests whose tokens are estimated: ${count}.`,
  unpriced: (count) => `Requests to a model with no price, which add no cost: ${count}.`,
  more: (count) => `Only the ${count} highest are listed.`,
  none: "No model was asked in this period",
  budgets: "Budgets",
  spent: "Spent",
  available: "Available",
  usedOf: (kind, used, limit) => `${kind}: ${used} of ${limit}`,
  renews: (when) => `Renews ${when}`,
};

const zh = {
  choose: { days: "时段", measure: "图表", by: "分组" },
  by: { user: "用户", tenant: "租户", agent: "智能体", model: "模型" },
  groups: { guests: "访客", erased: "已清除的用户" },
  lastDays: (count) => `${count} 天`,
  tokens: "词元",
  cost: "费用",
  calls: "请求数",
  inputTokens: "输入词元",
  cachedInputTokens: "其中缓存命中",
  outputTokens: "输出词元",
  day: "日期",
  byDay: (measure) => `每日${measure}（UTC）`,
  grouped: (by) => `按${by}统计`,
  chart: (title, day, amount) => `${title}。最高为 ${day}的 ${amount}。`,
  asTable: "以表格显示每日用量",
  estimated: (count) => `有 ${count} 次请求的词元数为估算值。`,
  unpriced: (count) => `有 ${count} 次请求的模型未设价格，未计入费用。`,
  more: (count) => `仅列出用量最高的 ${count} 项。`,
  none: "此时段内没有模型请求",
  budgets: "额度",
  spent: "已用完",
  available: "可用",
  usedOf: (kind, used, limit) => `${kind}：已用 ${used}，共 ${limit}`,
  renews: (when) => `${when} 恢复`,
};

export const words = /^zh/i.test(locale) ? zh : en;
