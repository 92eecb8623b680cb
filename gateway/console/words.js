// The page's own language if it names one that is known here, and else the first such of the browser's.

import en from "./words-en.js";
import zh from "./words-zh.js";

const asked = [document.documentElement.lang, ...navigator.languages];
export const locale = asked.find((language) => /^(en|zh)(-[a-z]+)*$/i.test(language)) ?? "en";
export const inPageLanguage = (english, chinese) => (/^zh/i.test(locale) ? chinese : english);
export const t = inPageLanguage(en, zh);
