import { session } from "../api/session.js";
import { h } from "../ui/dom.js";
import { logo } from "../ui/widgets.js";

export function signInPage() {
  document.title = "Sign in · Longhaul";
  const input = h("input", {
    id: "token",
    type: "password",
    required: true,
    placeholder: "lh_…",
    autocomplete: "current-password",
  });
  const button = h("button", { class: "primary" }, "Sign in");
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    button.disabled = true;
    session.signIn(input.value.trim());
  };
  // `autofocus` works only once for a document, and this page comes back after a wrong token.
  queueMicrotask(() => input.focus());
  return h(
    "main",
    { class: "sign-in" },
    h(
      "form",
      { class: "card", onsubmit },
      logo(),
      h("h1", {}, "Sign in to Longhaul"),
      h("p", { class: "note" }, "Use a token that may read. It is kept only until you close this tab."),
      h("label", { for: "token" }, "Token"),
      input,
      h("p", { class: "banner bad", role: "alert" }, session.refusal),
      button,
    ),
    h("p", { class: "note" }, "To make one, run ", h("code", {}, "longhaul token create NAME --role read")),
  );
}
