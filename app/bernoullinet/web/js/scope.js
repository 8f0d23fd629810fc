// The lifetime of state that belongs to one file or one request.

/** Starting a scope ends the previous one, so a late response cannot change what has replaced its request. */
export class LatestScope {
  #controller = new AbortController();

  /** End the current scope, and return the signal that aborts when the new one ends. */
  start() {
    this.#controller.abort();
    this.#controller = new AbortController();
    return this.#controller.signal;
  }

  /**
   * Run `request` in a new scope. If that scope ends first, return at once, and discard the result or error.
   * @template T @param {() => Promise<T>} request @param {(result: T) => unknown} onResult
   */
  async run(request, onResult) {
    const signal = this.start();
    try {
      const scopeEnd = new Promise((_, reject) => signal.addEventListener("abort", reject));
      const result = await Promise.race([request(), /** @type {Promise<never>} */ (scopeEnd)]);
      if (!signal.aborted) await onResult(result);
    } catch (error) {
      if (!signal.aborted) throw error;
    }
  }
}
