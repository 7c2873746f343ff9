// The token lives in sessionStorage, so it outlasts a reload and goes with the tab.

import { Topic } from "../tasks.js";

const KEY = "longhaul.token";

export const session = {
  changed: new Topic(),
  /** Why the user was signed out, unless they asked for it. */
  refusal: "",

  get token() {
    return sessionStorage.getItem(KEY);
  },

  /** @param {string} token */
  signIn(token) {
    // Anything else cannot be sent in a header.
    if (!/^[!-~]+$/.test(token)) return this.signOut("That is not a token. Tokens begin with lh_.");
    sessionStorage.setItem(KEY, token);
    this.changed.emit();
  },

  signOut(refusal = "") {
    sessionStorage.removeItem(KEY);
    this.refusal = refusal;
    this.changed.emit();
  },
};
