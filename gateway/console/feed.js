// Keeps a stream of the gateway's events open, and opens it again by itself.

const FIRST_PAUSE_MS = 250;
const LONGEST_PAUSE_MS = 3000;

export class Feed {
  #stream = new AbortController();
  #wake = () => {};
  #pauses = 0;

  /**
   * `listen(signal)` reads the stream until it ends. `onproblem(error)` hears of each failure, and returns whether
   * to try again unasked. It all ends when `signal` aborts.
   */
  constructor(listen, onproblem, signal) {
    const restart = () => this.restart();
    // A browser has only a few connections to one host, so a tab that nobody sees gives its own up.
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
        if (goesOn) await listen(stream.signal);
        pause = FIRST_PAUSE_MS;
      } catch (error) {
        if (stream.signal.aborted) continue;
        if (error.status === undefined) reportError(error);
        goesOn = onproblem(error);
        pause = Math.min(pause * 2, LONGEST_PAUSE_MS);
      }
      if (stream.signal.aborted) continue;
      await new Promise((resolve) => {
        this.#wake = resolve;
        if (goesOn) setTimeout(resolve, pause);
      });
    }
  }
}
