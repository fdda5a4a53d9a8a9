// Shows the sign-in page or the console, as the session changes.

import { fill } from "./lib/dom.js";
import { explain } from "./lib/format.js";
import { isSignedIn, key, sessionEvents, signIn, signOut } from "./lib/session.js";
import { applyTheme } from "./lib/theme.js";
import { signInPage } from "./pages/sign-in.js";
import { startRouter } from "./router.js";

let stopRouter = () => {};

sessionEvents.addEventListener("change", (event) => {
  stopRouter();
  if (isSignedIn()) {
    stopRouter = startRouter();
  } else {
    document.title = "Sign in · Loraloom";
    fill(document.body, signInPage(/** @type {CustomEvent<string>} */ (event).detail));
    document.querySelector("input")?.focus();
  }
});

// A drop that misses its target would make the browser leave the console for the file.
for (const type of /** @type {const} */ (["dragover", "drop"])) {
  addEventListener(type, (event) => {
    if (event.dataTransfer?.types.includes("Files")) event.preventDefault();
  });
}

applyTheme();
if (key()) signIn(key()).catch((error) => signOut(explain(error)));
else signOut();
