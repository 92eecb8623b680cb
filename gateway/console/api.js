// The console's own client. Its address is that of the page, so the console works under any prefix.

import { Client } from "./client.js";

export { ApiError, approvalPath, conversationPath, randomId } from "./client.js";

const CREDENTIAL = `toolway.credential:${location.pathname}`;

export const credential = {
  get: () => sessionStorage.getItem(CREDENTIAL),
  set: (value) => sessionStorage.setItem(CREDENTIAL, value),
  clear: () => sessionStorage.removeItem(CREDENTIAL),
};

export const askToSignIn = (why) => void dispatchEvent(new CustomEvent("unauthorized", { detail: why }));

export const client = new Client({
  base: document.baseURI,
  token: credential.get,
  // A late refusal of an earlier user's request must not sign the next one out.
  renew: (error, token) => token === credential.get() && askToSignIn(error.message),
});

export const request = (path, options) => client.request(path, options);
