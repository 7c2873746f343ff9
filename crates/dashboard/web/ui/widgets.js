// The small parts that pages share.

import { h, patch, svg } from "./dom.js";
/** @import { Child } from "./dom.js" */

/** @typedef {"good" | "warning" | "bad" | "neutral"} Tone */

const ICONS = {
  earlier: "M10 3.5 5.5 8l4.5 4.5",
  later: "M6 3.5 10.5 8 6 12.5",
  minus: "M3.5 8h9",
  plus: "M3.5 8h9M8 3.5v9",
  search: "M11.5 7a4.5 4.5 0 1 1-9 0 4.5 4.5 0 0 1 9 0Zm-1.2 3.3L14 14",
};

/** @param {keyof typeof ICONS} name */
export function icon(name) {
  return svg(
    "svg",
    { class: "icon", viewBox: "0 0 16 16", "aria-hidden": "true" },
    svg("path", { d: ICONS[name] }),
  );
}

/** @param {keyof typeof ICONS} name @param {string} label @param {() => void} onclick */
export function iconButton(name, label, onclick) {
  return h("button", { "aria-label": label, title: label, onclick }, icon(name));
}

export function logo() {
  return h("img", { class: "logo", src: "/dashboard/logo.svg", alt: "" });
}

/**
 * Text that a device chose. It is isolated, so that it cannot reorder what stands around it.
 * @param {string} text
 */
export function verbatim(text) {
  return h("bdi", {}, text);
}

/** @param {Child} title @param {...Child} beside */
export function pageHeading(title, ...beside) {
  return h("div", { class: "page-heading" }, h("h1", { tabindex: -1 }, title), beside);
}

/** @param {Tone} tone @param {string} text */
export function badge(tone, text) {
  return h("span", { class: `badge ${tone}` }, text);
}

/** @param {{ label: string, value: string, note: string, tone?: Tone | false }[]} figures */
export function summary(figures) {
  return h(
    "dl",
    { class: "summary" },
    figures.map(({ label, value, note, tone }) =>
      h(
        "div",
        { class: "card" },
        h("dt", {}, label),
        h("dd", { class: `figure ${tone || ""}` }, value),
        h("dd", { class: "note" }, note),
      ),
    ),
  );
}

/** @param {number} part From 0 to 1. @param {Tone} tone */
export function meter(part, tone) {
  const bar = svg("rect", { width: `${100 * Math.min(part, 1)}%`, height: "100%" });
  return svg("svg", { class: `meter ${tone}`, "aria-hidden": "true" }, bar);
}

/** @param {string} title @param {...Child} advice */
export function emptyState(title, ...advice) {
  return h("div", { class: "empty" }, h("strong", {}, title), h("p", {}, advice));
}

/** @param {string} label @param {string} value @param {(text: string) => void} onSearch */
export function searchBox(label, value, onSearch) {
  const input = h("input", {
    type: "search",
    value,
    placeholder: label,
    "aria-label": label,
    maxlength: 256,
    autocapitalize: "off",
    spellcheck: "false",
    oninput: () => onSearch(input.value),
  });
  return h("div", { class: "search" }, icon("search"), input);
}

/** @param {string} name @param {string} search */
export function matches(name, search) {
  return name.toLowerCase().includes(search.toLowerCase());
}

/** Says why what is shown may be out of date, until `report` is called without an error. */
export function failureBanner() {
  const element = h("p", { class: "banner bad", role: "alert" });
  const report = (/** @type {unknown} */ error = undefined) =>
    patch(element, error instanceof Error && `Cannot update: ${error.message}. Trying again.`);
  return { element, report };
}
