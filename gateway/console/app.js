// Start here: finds out who the caller is, then shows the console or the sign-in screen.
// These are plain ES modules with no build step. Their URLs are relative, so the console works under a path prefix.

import { credential, request } from "./api.js";
import { fill, h } from "./dom.js";
import { PREFIX as DRAFTS } from "./drafts.js";
import { tokenFromProvider } from "./oidc.js";
import { problemBox } from "./parts.js";
import { showShell } from "./shell.js";
import { signInView } from "./sign-in.js";
import { locale, t } from "./words.js";

let facts;
let session = new AbortController();

function showSignIn(problem) {
  session.abort();
  credential.clear();
  document.title = `${t.signIn} · Toolway`;
  fill(document.body, signInView(facts, problem, enter)).querySelector("button, input").focus();
}

function showFailure(error) {
  const retry = h("button", { onclick: () => location.reload() }, t.retry);
  fill(document.body, h("main.sign-in", problemBox(error.message, retry)));
}

// Loading afresh leaves nothing of this user in memory.
function signOut() {
  for (const name of Object.keys(sessionStorage)) if (name.startsWith(DRAFTS)) sessionStorage.removeItem(name);
  credential.clear();
  history.replaceState(null, "", location.pathname);
  location.reload();
}

async function enter(secret) {
  if (secret) credential.set(secret);
  if (facts.required && !credential.get()) return showSignIn();
  try {
    const me = await request("v1/me");
    session.abort();
    session = new AbortController();
    showShell(me, signOut, session.signal);
  } catch (error) {
    if (error.status !== 401) showFailure(error);
  }
}

async function start() {
  facts = await request("console/sign-in");
  if (!facts.oidc) return enter();
  await tokenFromProvider(facts.oidc).then(enter, (error) => showSignIn(error.message));
}

document.documentElement.lang = locale;
// Several requests may be refused at once, and only the first has the cause.
addEventListener("unauthorized", (event) => {
  if (credential.get() || !document.querySelector(".sign-in")) showSignIn(event.detail);
});
start().catch(showFailure);
