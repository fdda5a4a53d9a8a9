// One model's side of the conversation.

import { ownDeployment } from "../../lib/admin.js";
import { fill, h } from "../../lib/dom.js";
import { canChange } from "../../lib/session.js";
import { addAdapterStop, addDeploymentStop } from "../../lib/stops.js";
import { iconButton } from "../../ui/buttons.js";
import { toast } from "../../ui/toast.js";
import { stopText } from "../../ui/turns.js";
import { modelPicker } from "./model-picker.js";
import { Reply } from "./reply.js";
import { stopBar } from "./stop-bar.js";

/**
 * @typedef {object} Context
 * @property {Endpoint} endpoint
 * @property {Model[]} models
 * @property {ReturnType<typeof import("./settings.js").settingsBar>} settings
 * @property {AbortSignal} signal
 * @property {() => void} onChange
 * @property {(column: Column) => void} onRemove
 */

/** @typedef {{question: string, reply: Reply, element: HTMLElement}} Turn */

export class Column {
  /** @type {Turn[]} */
  #turns = [];
  #context;
  #picker;
  #infersStops = h("input", { type: "checkbox", checked: true });
  #log = h("div", { className: "log", role: "log", ariaLabel: "Conversation", tabIndex: 0 });

  /**
   * @param {string} model
   * @param {Context} context
   */
  constructor(model, context) {
    this.#context = context;
    const rerun = () => this.#askAgain();
    this.#picker = modelPicker(context.models, context.endpoint.deployment !== null, rerun);
    this.#picker.set(model);
    this.#infersStops.onchange = rerun;
    const remove = () => {
      this.stop();
      context.onRemove(this);
    };
    const title = "Off, the stops that come from the chat template are ignored";
    this.element = h(
      "section",
      { className: "column", ariaLabel: "Column" },
      h(
        "header",
        {},
        h("div", "picker", this.#picker.elements, iconButton("close", "Remove column", remove)),
        h("label", { className: "switch", title }, this.#infersStops, "Inferred stops"),
      ),
      this.#log,
    );
    context.signal.addEventListener("abort", () => this.stop());
  }

  get model() {
    return this.#picker.value();
  }

  get isBusy() {
    return this.#turns.at(-1)?.reply.isStreaming ?? false;
  }

  get isEmpty() {
    return this.#turns.length === 0;
  }

  /** @param {string} question */
  async ask(question) {
    const { endpoint, settings, onChange } = this.#context;
    const answered = this.#turns.filter(({ reply }) => reply.text);
    const history = answered.flatMap((turn) => [
      { role: "user", content: turn.question },
      { role: "assistant", content: turn.reply.text },
    ]);
    const request = settings.request(this.model, [...history, { role: "user", content: question }]);
    if (!this.#infersStops.checked) request.infer_stops = false;

    const reply = new Reply(endpoint, request, () => this.#askAgain());
    const element = h("div", "turn", h("p", "question text", question), reply.element);
    this.#turns.push({ question, reply, element });
    this.#log.append(element);
    const toEnd = () => (this.#log.scrollTop = this.#log.scrollHeight);
    toEnd();
    onChange();
    await reply.stream((change) => this.#keepingToEnd(change));
    this.#keepingToEnd(() => this.#offerStops(reply));
    onChange();
  }

  stop() {
    this.#turns.at(-1)?.reply.cancel();
  }

  clear() {
    this.stop();
    this.#turns = [];
    fill(this.#log);
    this.#context.onChange();
  }

  #askAgain() {
    this.stop();
    const last = this.#turns.pop();
    if (last?.element.contains(document.activeElement)) this.#log.focus();
    last?.element.remove();
    if (last) this.ask(last.question);
    else this.#context.onChange();
  }

  /**
   * Follows a growing reply, unless the reader has scrolled away from it.
   * @param {() => void} change
   */
  #keepingToEnd(change) {
    const log = this.#log;
    const wasAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    change();
    if (wasAtEnd) log.scrollTop = log.scrollHeight;
  }

  /**
   * An adapter's stop goes in its profile, and a base model's in its deployment's.
   * @param {Reply} reply
   */
  #offerStops(reply) {
    const { endpoint, signal } = this.#context;
    const adapter = reply.servedBy?.split("/")[0];
    const deployment = endpoint.deployment ?? ownDeployment(reply.request.model);
    const isAllowed = adapter
      ? canChange("adapters", adapter)
      : canChange("deployments", deployment);
    if (!isAllowed || !reply.text) return;

    /** @param {string} stop */
    const store = async (stop) => {
      if (adapter) {
        const { version } = await addAdapterStop(adapter, stop);
        toast(["Added ", stopText(stop), ` to ${adapter}, as v${version}.`]);
        // An alias or an older version does not have the stop.
        this.#picker.set(adapter);
      } else {
        await addDeploymentStop(deployment, stop);
        toast(["Added ", stopText(stop), ` to deployment ${deployment}.`]);
      }
      this.#askAgain();
    };
    const owner = adapter ?? `deployment ${deployment}, for all of its adapters too`;
    reply.element.append(stopBar(reply, owner, store, signal));
  }
}
