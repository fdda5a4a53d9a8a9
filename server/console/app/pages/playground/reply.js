// One reply: its text as it streams, then why it ended and how fast it ran.

import { streamChat } from "../../lib/chat.js";
import { fill, h } from "../../lib/dom.js";
import { counted, duration, explain } from "../../lib/format.js";
import { iconButton } from "../../ui/buttons.js";
import { showRequest } from "../../ui/code.js";
import { badge, notice } from "../../ui/layout.js";
import { endingBadge, markedReply } from "../../ui/turns.js";

export class Reply {
  text = "";
  isStreaming = true;
  /** @type {string | null} The adapter's version, as `name/3`. */
  servedBy = null;
  body = h("p", "answer text");
  #thought = h("p", "thought text");
  #footer = h("footer");
  #running = new AbortController();
  #endpoint;
  #askAgain;

  /**
   * @param {Endpoint} endpoint
   * @param {ChatRequest} request
   * @param {() => void} askAgain
   */
  constructor(endpoint, request, askAgain) {
    this.#endpoint = endpoint;
    this.request = request;
    this.#askAgain = askAgain;
    // While it is busy, a screen reader waits, and does not read out each token.
    const properties = { className: "reply", ariaBusy: "true" };
    this.element = h("article", properties, this.#thought, this.body, this.#footer);
  }

  /** @param {(change: () => void) => void} apply Runs each change to the page. */
  async stream(apply) {
    const { signal } = this.#running;
    const [answer, thought] = [new Text(), new Text()];
    this.body.append(answer);
    this.#thought.append(thought);
    /** @type {Child} */
    let result;
    try {
      const outcome = await streamChat(this.#endpoint, this.request, signal, {
        onStart: (version) => (this.servedBy = version),
        onText: (content, reasoning) =>
          apply(() => {
            this.text += content;
            answer.appendData(content);
            thought.appendData(reasoning);
          }),
      });
      const facts = [this.servedBy && `${this.servedBy} · `, speed(outcome)];
      result = [endingBadge(outcome.ending), h("span", "speed", facts)];
    } catch (error) {
      result = signal.aborted ? badge("plain", "Cancelled") : notice("bad", explain(error));
    }
    this.isStreaming = false;
    apply(() => this.#finish(result));
  }

  cancel() {
    this.#running.abort();
  }

  /** @param {Child} result */
  #finish(result) {
    fill(this.body, markedReply(this.text));
    const again = iconButton("again", "Ask again", this.#askAgain);
    again.classList.add("again");
    const code = iconButton("code", "Copy as curl or Python", () =>
      showRequest(this.#endpoint, this.request),
    );
    const tools = h("div", "tools", again, code);
    fill(this.#footer, result, tools);
    this.element.ariaBusy = "false";
  }
}

/** @param {import("../../lib/chat.js").Outcome} outcome */
function speed({ tokens, firstTokenSeconds, lastTokenSeconds }) {
  const parts = [counted(tokens, "token"), `first in ${duration(firstTokenSeconds)}`];
  const rate = (tokens - 1) / (lastTokenSeconds - firstTokenSeconds);
  if (rate > 0 && Number.isFinite(rate)) parts.push(`${rate.toFixed(rate < 10 ? 1 : 0)} tokens/s`);
  return parts.join(" · ");
}
