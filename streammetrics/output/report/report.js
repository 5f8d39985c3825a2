// Lets long tables be searched and sorted. It only moves rows that are in the page, and writes no markup.
"use strict";
document.documentElement.classList.add("scripted");

const SHOWN_AT_FIRST = 10, SHOWN_AS_CARDS = 4, SHOWN_WITH_MORE = 100, SHOWN_ON_PAPER = 31;
const collator = new Intl.Collator(undefined, { numeric: true });
const textOf = (cell) => cell.firstChild?.nodeValue ?? "";
const folded = (text) => text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").toLowerCase();
const numberIn = (text) => Number(text.replace(/[,%~]/g, "") || NaN);

// Numbers come before text, such as "undefined", in either direction.
function sorted(rows, column, direction) {
  const keyed = rows.map((row) => {
    const text = textOf(row.element.cells[column]).trim();
    return { row, text, number: numberIn(text) };
  });
  keyed.sort((a, b) => {
    const aIsText = Number.isNaN(a.number), bIsText = Number.isNaN(b.number);
    if (aIsText !== bIsText) return aIsText ? 1 : -1;
    return direction * (aIsText ? collator.compare(a.text, b.text) : a.number - b.number);
  });
  return keyed.map(({ row }) => row);
}

// Every word must be in a row's labels. Rows in which the words are whole labels come first.
function matching(rows, query) {
  const words = folded(query).split(/\s+/).filter(Boolean);
  const found = rows.filter((row) => words.every((word) => row.labels.some((label) => label.includes(word))));
  const isExact = (row) => row.labels.includes(words.join(" ")) || words.every((word) => row.labels.includes(word));
  return [...found.filter(isExact), ...found.filter((row) => !isExact(row))];
}

function explore(figure) {
  const body = figure.querySelector("tbody"), search = figure.querySelector("input");
  const status = figure.querySelector("output"), more = figure.querySelector(".more");
  const titles = [...figure.querySelectorAll("th")], labels = Number(figure.dataset.labels);
  let rows = [...body.rows].map((element) => ({
    element,
    labels: [...element.cells].slice(0, labels).map((cell) => folded(textOf(cell).trim())),
  }));
  body.replaceChildren();
  figure.classList.add("ready");
  let limit = getComputedStyle(body).display === "block" ? SHOWN_AS_CARDS : SHOWN_AT_FIRST;

  function show(most = limit) {
    const found = matching(rows, search.value), shown = found.slice(0, most);
    const count = (list) => list.length.toLocaleString("en"), all = `${count(rows)} ${figure.dataset.noun}`;
    body.replaceChildren(...shown.map((row) => row.element));
    status.value = found.length < rows.length
      ? `Showing ${count(shown)} of ${count(found)} that match “${search.value.trim()}”, among ${all}.`
      : `Showing ${count(shown)} of ${all}.`;
    more.hidden = shown.length === found.length;
  }

  titles.forEach((title, column) => title.querySelector("button")?.addEventListener("click", () => {
    const was = title.getAttribute("aria-sort");
    const descending = was ? was === "ascending" : column >= labels;
    titles.forEach((other) => other.removeAttribute("aria-sort"));
    title.setAttribute("aria-sort", descending ? "descending" : "ascending");
    rows = sorted(rows, column, descending ? -1 : 1);
    show();
  }));
  search.addEventListener("input", () => show());
  more.addEventListener("click", () => show((limit += SHOWN_WITH_MORE)));
  // A short table is printed whole, and a long one as far as it has been opened.
  addEventListener("beforeprint", () => {
    const fits = matching(rows, search.value).length <= SHOWN_ON_PAPER;
    show(Math.max(limit, fits ? SHOWN_ON_PAPER : SHOWN_AT_FIRST));
  });
  addEventListener("afterprint", () => show());
  figure.querySelectorAll("button").forEach((button) => (button.disabled = false));
  show();
}

addEventListener("DOMContentLoaded", () => document.querySelectorAll("[data-noun]").forEach(explore));
