// For operators: erasing a user, after a look at what would go.

import { request } from "./api.js";
import { fill, h } from "./dom.js";
import { exact } from "./exact.js";
import { count, figure } from "./figures.js";
import { header, problemBox } from "./parts.js";
import { t } from "./words.js";

export function erasureView({ me }) {
  const field = (value) => h("input", { value, required: true, maxlength: 256, autocomplete: "off" });
  const [user, tenant, result] = [field(""), field(me.tenant), h("div", { role: "status" })];

  async function send(body, show) {
    fill(result, h("p.muted", t.working));
    try {
      fill(result, show(await request("v1/erasures", { body: JSON.stringify(body) })));
    } catch (error) {
      fill(result, problemBox(error.message));
    }
  }

  function preview({ user, tenant, found }) {
    const some = Object.entries(found).filter(([, amount]) => amount);
    if (!some.length) return h("p", exact(t.erase.nothing(user)));
    const [again, go] = [field(""), h("button.primary", { disabled: true }, t.erase.go)];
    again.addEventListener("input", () => (go.disabled = again.value !== user));
    const done = ({ vacuumed }) => h("p", exact(t.erase.done(user)), " ", !vacuumed && t.erase.traces);
    return h(
      "form.card.stack.service",
      { onsubmit: (event) => (event.preventDefault(), send({ user, tenant }, done)) },
      h("h2", exact(`${user} · ${tenant}`)),
      h("div.figures", some.map(([name, amount]) => figure(t.erase.found[name], count(amount)))),
      h("p", t.erase.warning),
      h("label.stack", t.erase.confirm, again),
      h("div", go),
    );
  }

  const form = h(
    "form.card.stack.service",
    {
      oninput: () => fill(result),
      onsubmit: (event) => (event.preventDefault(), send({ user: user.value, tenant: tenant.value, dryRun: true }, preview)),
    },
    h("label.stack", t.erase.user, user),
    h("label.stack", t.erase.tenant, tenant),
    h("div", h("button", t.erase.look)),
  );
  return h("div.page", header(t.erasure), h("div.column", h("div.stack", form, result)));
}
