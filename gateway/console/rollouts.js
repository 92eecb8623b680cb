// Each replacement tool beside the tool that it replaces, in Experiments.

import { h } from "./dom.js";
import { exact } from "./exact.js";
import { count, NONE, percent } from "./figures.js";
import { duration } from "./parts.js";
import { refreshing } from "./refreshing.js";
import { card, get, named, totalsTable } from "./shadows.js";
import { inPageLanguage } from "./words.js";

const en = {
  title: "Tool rollouts",
  none: "No tool replaces another. A tool's settings start a rollout with replaces and share.",
  share: (share) => `${share} of users have the new tool.`,
  onlyLatest: (calls) => `Only a tool's latest ${calls} calls are counted.`,
  old: "old",
  new: "new",
  tool: "Tool",
  calls: "Calls",
  success: "Succeeded",
  median: "Median time",
  p95: "95% within",
};
const zh = {
  title: "工具灰度发布",
  none: "当前没有工具在替换其他工具。可在工具设置中用 replaces 和 share 开始灰度发布。",
  share: (share) => `${share} 的用户使用新工具。`,
  onlyLatest: (calls) => `每个工具只统计最近 ${calls} 次调用。`,
  old: "旧",
  new: "新",
  tool: "工具",
  calls: "调用次数",
  success: "成功率",
  median: "耗时中位数",
  p95: "95% 耗时",
};
const words = inPageLanguage(en, zh);

const time = (milliseconds) => (milliseconds === null ? NONE : duration(Math.round(Number(milliseconds))));
const COLUMNS = {
  calls: (side) => count(side.calls),
  success: (side) => (side.success === null ? NONE : percent(Number(side.success))),
  median: (side) => time(side.medianMs),
  p95: (side) => time(side.p95Ms),
};

function rollout(found) {
  const title = `${found.old.tool} → ${found.new.tool}`;
  const rows = ["old", "new"].map((side) => [named(found[side].tool, words[side]), found[side]]);
  const notes = [words.share(percent(Number(found.share))), found.onlyLatest && words.onlyLatest(count(found.onlyLatest))];
  return h(
    "div.stack",
    { "data-key": title },
    h("h3", exact(title)),
    h("p.muted.small", notes.filter(Boolean).join(" ")),
    totalsTable(title, COLUMNS, rows, ["tool", ...Object.keys(COLUMNS)].map((key) => words[key])),
  );
}

export function rolloutsSection({ query, signal }) {
  const draw = ({ rollouts }) => (rollouts.length ? rollouts.map(rollout) : h("p.muted", words.none));
  return card(words.title, refreshing((signal) => get("v1/rollouts", query, signal), draw, signal).element);
}
