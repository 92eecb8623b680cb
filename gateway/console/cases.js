// For operators: the conversations that were rated bad, each of which can be saved as a case for `toolway eval`.

import { client, conversationPath, request } from "./api.js";
import { fill, h } from "./dom.js";
import { exact } from "./exact.js";
import { saveAs } from "./files.js";
import { empty, header, moment, problemBox } from "./parts.js";
import { refreshing } from "./refreshing.js";
import { inPageLanguage, t } from "./words.js";

const MOST = 100;
const en = {
  save: "Save as a case",
  none: "No answer has been rated bad",
  about: "Users rated an answer bad in these conversations. A saved case is masked and has no secrets. Run it with ",
  more: `Only the latest ${MOST} are listed.`,
};
const zh = {
  save: "保存为用例",
  none: "还没有收到差评",
  about: "用户在这些对话中给出了差评。保存的用例已脱敏，且不含密码等机密。运行命令：",
  more: `仅列出最近的 ${MOST} 条。`,
};
const words = inPageLanguage(en, zh);

/** A failure is shown in `status`. */
export function saveCaseButton(id, userId, status) {
  async function save() {
    fill(status);
    try {
      const query = new URLSearchParams(userId ? { userId } : {});
      saveAs(await client.download(`${conversationPath(id)}/case?${query}`), `case-${id}.yaml`);
    } catch (error) {
      fill(status, problemBox(error.message));
    }
  }
  return h("button", { type: "button", onclick: save }, words.save);
}

export function casesView({ signal }) {
  const status = h("div");
  const row = ({ id, userId, agent, promptVersion, comment, ratedAt }) =>
    h(
      "div.row.complaint",
      { "data-key": JSON.stringify([userId, id]) },
      h(
        "div.grow",
        h("div.past-title", exact(comment ?? id)),
        h("div.past-facts.muted.small", h("span.past-user", exact(userId)), h("span", [agent, promptVersion].filter(Boolean).join(" · ")), h("span", moment(ratedAt))),
      ),
      saveCaseButton(id, userId, status),
    );
  const list = ({ conversations }) =>
    conversations.length
      ? [h("p.muted", words.about, h("code", "toolway eval")), h("div.card.rows", conversations.map(row)), conversations.length === MOST && h("p.muted.small", words.more)]
      : empty("cases", words.none);
  const { element } = refreshing((signal) => request(`v1/feedback/bad?limit=${MOST}`, { signal }), list, signal);
  return h("div.page", header(t.cases), h("div.column.stack", status, element));
}
