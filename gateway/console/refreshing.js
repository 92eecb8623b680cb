// Keeps a view up to date by loading it again every few seconds.

import { fill, h } from "./dom.js";
import { stringify } from "./json.js";
import { problemBox } from "./parts.js";
import { t } from "./words.js";

const PAUSE_MS = 3000;
const PATIENCE_MS = 20_000;

const alike = (one, other) =>
  one.nodeName === other.nodeName && one.className === other.className && one.dataset?.key === other.dataset?.key;

/** Makes the children of `shown` like those of `wanted`. A node that stays keeps its fold, scroll and listeners. */
function mend(shown, wanted) {
  const spare = [...shown.childNodes];
  const nodes = [...wanted.childNodes].map((node) => {
    const index = spare.findIndex((old) => alike(old, node));
    if (index < 0) return node;
    const [old] = spare.splice(index, 1);
    if (old.nodeValue !== node.nodeValue) old.nodeValue = node.nodeValue;
    for (const { name, value } of node.attributes ?? []) old.setAttribute(name, value);
    mend(old, node);
    return old;
  });
  for (const old of spare) old.remove();
  nodes.forEach((node, index) => shown.childNodes[index] !== node && shown.insertBefore(node, shown.childNodes[index]));
}

/**
 * Shows `draw(await load(signal))` in `element`, and again every few seconds until `signal` aborts.
 * Siblings that can come, go or move need a `data-key`. `refresh` loads at once.
 */
export function refreshing(load, draw, signal) {
  const [trouble, content] = [h("div"), h("div.stack")];
  let latest, timer, drawn, complaint;

  function show(data) {
    if (stringify(data) === drawn) return;
    const focused = document.activeElement;
    mend(content, h("div", draw(data)));
    drawn = stringify(data);
    // A node that was moved has lost the focus.
    if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  }

  async function refresh() {
    clearTimeout(timer);
    latest?.abort();
    if (document.hidden || signal.aborted) return;
    const [mine, began] = [(latest = new AbortController()), performance.now()];
    let problem;
    try {
      const data = await load(AbortSignal.any([signal, mine.signal, AbortSignal.timeout(PATIENCE_MS)]));
      if (!mine.signal.aborted) show(data);
    } catch (error) {
      problem = error.message;
    }
    if (mine.signal.aborted || signal.aborted) return;
    // Drawn anew each time, an alert would be read aloud each time.
    if (problem !== complaint) fill(trouble, problem && problemBox(t.outOfDate(problem)));
    complaint = problem;
    // What is slow to give, such as a search of a long history, is asked for less often.
    timer = setTimeout(refresh, PAUSE_MS + (problem ? 0 : 3 * (performance.now() - began)));
  }

  document.addEventListener("visibilitychange", refresh, { signal });
  refresh();
  return { element: h("div.stack", trouble, content), refresh };
}
