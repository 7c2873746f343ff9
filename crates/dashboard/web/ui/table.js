// Tables, whose rows become labelled cards on a phone.

import { h } from "./dom.js";
/** @import { Child } from "./dom.js" */

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => Child | Child[]} cell
 * @property {string} [class]
 * @property {string} [help]
 */

/**
 * The first column names the row. A row's problems stand under it.
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 * @param {(row: Row) => string[] | undefined} [problemsOf]
 */
export function table(columns, rows, problemsOf) {
  const titles = columns.map((column) =>
    h("th", { scope: "col", class: column.class, title: column.help }, column.title),
  );
  const body = (/** @type {Row} */ row) => {
    const cells = columns.map(({ title, cell, class: style }, index) =>
      index === 0
        ? h("th", { scope: "row" }, cell(row))
        : h("td", { class: style, "data-title": title }, cell(row) || h("span", { class: "absent" }, "–")),
    );
    const problems = (problemsOf?.(row) ?? []).map((problem) => h("p", { class: "banner warning" }, problem));
    return h(
      "tbody",
      {},
      h("tr", {}, cells),
      problems.length > 0 && h("tr", { class: "problems" }, h("td", { colspan: columns.length }, problems)),
    );
  };
  return h("table", {}, h("thead", {}, h("tr", {}, titles)), rows.map(body));
}

/** A cell's second line. @param {Child} text */
export function note(text) {
  return text && h("span", { class: "note" }, text);
}
