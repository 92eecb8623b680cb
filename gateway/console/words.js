// The console speaks the first of the browser's languages that it knows.

import en from "./words-en.js";
import zh from "./words-zh.js";

export const locale = navigator.languages.find((language) => /^(en|zh)(-[a-z]+)*$/i.test(language)) ?? "en";
export const t = /^zh/i.test(locale) ? zh : en;
