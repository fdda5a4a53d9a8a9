import { h } from "../lib/dom.js";
import { hasStatus } from "../lib/http.js";
import { signIn } from "../lib/session.js";
import { field, form, input } from "../ui/fields.js";
import { notice } from "../ui/layout.js";
import { brand } from "../ui/shell.js";

/** @param {string} reason Why the last session ended, if it was not by choice. */
export function signInPage(reason) {
  const key = input({ type: "password", required: true, autocomplete: "current-password" });
  const submit = () =>
    signIn(key.value.trim()).catch((error) => {
      if (!hasStatus(error, 401)) throw error;
      throw new Error("This key is unknown, expired or revoked. Check that you copied all of it.");
    });
  const hint = "The admin key, a tenant’s key or a JWT. It is kept only in this tab.";
  return h(
    "main",
    "sign-in",
    brand(),
    h(
      "div",
      "card",
      h("h1", {}, "Sign in"),
      reason && notice("warn", reason),
      form(field("Key", key, hint), h("button", "primary", "Sign in"), submit),
    ),
    h(
      "p",
      "hint",
      "The server printed its admin key when it first started. If that is lost, run ",
      h("code", {}, "loraloom reset-admin-key"),
      ".",
    ),
  );
}
