// Keeps a stream of the gateway's events open, and opens it again by itself.

import { randomId } from "./client.js";

const FIRST_PAUSE_MS = 250;
const LONGEST_PAUSE_MS = 3000;
// A browser has six connections to one host for all its windows, and requests need some of them.
const MOST_STREAMS = 4;
const GIVING_WAY = Symbol();

export class Feed {
  #stream = new AbortController();
  #wake = () => {};
  #pauses = 0;
  #id = randomId();
  #others = new BroadcastChannel("toolway.feeds");
  /** The feeds, of any window, that have opened a stream since this one did. */
  #newer = new Set();

  /**
   * `listen(signal)` reads the stream until it ends. `onproblem(error)` hears of each failure, and returns whether
   * to try again unasked. It all ends when `signal` aborts.
   */
  constructor(listen, onproblem, signal) {
    const restart = () => this.restart();
    this.#others.onmessage = ({ data }) => this.#newer.add(data).size === MOST_STREAMS && this.#stream.abort(GIVING_WAY);
    // A tab that nobody sees gives its connection up.
    document.addEventListener("visibilitychange", restart, { signal });
    addEventListener("online", restart, { signal });
    signal.addEventListener("abort", restart);
    this.#run(listen, onproblem, signal);
  }

  restart() {
    this.#stream.abort();
    this.#wake();
  }

  /** For a request whose own answer carries the events on. */
  async pausedFor(work) {
    this.#pauses++;
    this.restart();
    try {
      return await work();
    } finally {
      this.#pauses--;
      this.restart();
    }
  }

  async #run(listen, onproblem, signal) {
    for (let pause = FIRST_PAUSE_MS; !signal.aborted; ) {
      const stream = (this.#stream = new AbortController());
      let goesOn = !document.hidden && !this.#pauses;
      try {
        if (goesOn) {
          this.#newer.clear();
          this.#others.postMessage(this.#id);
          await listen(stream.signal);
        }
        pause = FIRST_PAUSE_MS;
      } catch (error) {
        if (!stream.signal.aborted) {
          if (error.status === undefined) reportError(error);
          goesOn = onproblem(error);
          pause = Math.min(pause * 2, LONGEST_PAUSE_MS);
        }
      }
      // Feeds that are too many take turns, and must not all come back at once.
      if (stream.signal.reason === GIVING_WAY && !signal.aborted) pause = LONGEST_PAUSE_MS * (0.3 + 0.7 * Math.random());
      else if (stream.signal.aborted) continue;
      await new Promise((resolve) => {
        this.#wake = resolve;
        if (goesOn) setTimeout(resolve, pause);
      });
    }
    this.#others.close();
  }
}
