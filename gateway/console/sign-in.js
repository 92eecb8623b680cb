// The sign-in screen.

import { request } from "./api.js";
import { fill, h } from "./dom.js";
import { goToProvider } from "./oidc.js";
import { problemBox } from "./parts.js";
import { t } from "./words.js";

export function signInView(facts, problem, useKey) {
  const status = h("div", problem && problemBox(problem));
  const key = h("input", { type: "password", required: true, autocomplete: "off", pattern: "\\s*[!-~]+\\s*" });
  const submit = (event) => {
    event.preventDefault();
    useKey(key.value.trim());
  };
  const useProvider = () =>
    request("console/sign-in")
      .then(({ oidc }) => goToProvider(oidc))
      .catch((error) => fill(status, problemBox(error.message)));
  return h(
    "main.sign-in",
    h(
      "form.card.stack",
      { onsubmit: submit },
      h("img", { src: "console/icon.svg", alt: "", width: 40, height: 40 }),
      h("h1", t.signInTitle),
      status,
      facts.oidc && [h("button.primary", { type: "button", onclick: useProvider }, t.signInOidc), h("p.or", t.or)],
      h("label.field", h("span", t.apiKey), key),
      h(facts.oidc ? "button" : "button.primary", t.signIn),
      h("p.muted.small", t.keptInTab),
    ),
  );
}
