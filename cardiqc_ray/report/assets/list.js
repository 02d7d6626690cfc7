"use strict";
// A list to filter and sort. Only one page of it is in the document, so a large run opens as fast as a small one.

const PAGE = 25;

const numericColumn = ([name, title, unit, digits]) => (
  { name, title: unit ? `${title} (${unit})` : title, numeric: true, show: (row) => number(row[name], digits) }
);

// A column or filter in which nothing is known is left out.
function listRows(rows, allColumns, usualOrder, noun) {
  const isKnown = (name) => rows.some((row) => valuesOf(row, name).length);
  const columns = allColumns.filter(({ name }) => isKnown(name));
  let query;

  // A null takes its key out of the query.
  function change(values) {
    for (const [key, value] of Object.entries({ start: null, ...values })) value === null ? query.delete(key) : query.set(key, value);
    draw();
  }

  function choice([name, title]) {
    const known = rows.flatMap((row) => (valuesOf(row, name).length ? valuesOf(row, name) : ""));
    const values = [null, ...[...new Set([...known, ...query.getAll(name)])].sort(new Intl.Collator("en", { numeric: true }).compare)];
    const option = (value) => html("option", { selected: value === query.get(name) ? "" : null }, value === null ? "All" : value || "(none)");
    const select = html("select", { id: `by-${name}`, autocomplete: "off", change: () => change({ [name]: values[select.selectedIndex] }) }, values.map(option));
    return html("label", {}, title, select);
  }

  function range([name, title]) {
    const end = (word, key = `${name}_${word}`) =>
      html("input", {
        ...{ id: key, type: "number", step: "any", autocomplete: "off", placeholder: word, "aria-label": `${title} ${word}` },
        ...{ value: query.get(key), input: ({ target }) => change({ [key]: target.value || null }) },
      });
    return html("label", {}, title, html("span", {}, end("from"), " ", end("to")));
  }

  function heading({ name, title, numeric }) {
    const sorted = { [name]: "ascending", [`-${name}`]: "descending" }[query.get("sort") ?? usualOrder] ?? null;
    const click = () => change({ sort: (sorted ? sorted === "ascending" : numeric) ? `-${name}` : name });
    return html("th", { class: numeric ? "n" : null, "aria-sort": sorted }, html("button", { click }, title));
  }

  // Paper has no controls to show what was chosen.
  function inWords() {
    const ends = Object.entries(RANGES).flatMap(([name, title]) => ["from", "to"].map((end) => [`${name}_${end}`, `${title} ${end}`]));
    const titles = [["find", "Search"], ...Object.entries(CHOICES), ...ends];
    return titles.filter(([key]) => query.has(key)).map(([key, title]) => `${title}: ${query.get(key) || "(none)"}`).join("; ");
  }

  function draw(whole = false) {
    const chosen = selected(rows, query, usualOrder);
    const asked = Number(query.get("start"));
    const start = !whole && asked > 0 && asked < chosen.length ? asked : 0;
    const shown = whole ? chosen : chosen.slice(start, start + PAGE);
    const search = `${query}` && `?${query}`;
    // Browsers limit how often the address may change, and the list is still worth drawing.
    try {
      if (search !== location.search) history.replaceState(null, "", `${location.href.split(/[?#]/)[0]}${search}${location.hash}`);
    } catch {}
    const cell = (row, { name, numeric, show }) => html("td", { class: numeric ? "n" : null }, show ? show(row, search) : valuesOf(row, name).join(", "));
    fill(
      "list",
      html("thead", {}, html("tr", {}, columns.map(heading))),
      html("tbody", {}, shown.map((row) => html("tr", {}, columns.map((column) => cell(row, column))))),
    );
    fill("range", chosen.length ? `${number(start + 1)} to ${number(start + shown.length)} of ${number(chosen.length)}` : `No ${noun} matches.`);
    fill("chosen", inWords());
    byId("clear").disabled = !inWords();
    for (const [id, to] of [["previous", start - PAGE], ["next", start + PAGE]]) {
      byId(id).disabled = to <= -PAGE || to >= chosen.length;
      byId(id).onclick = () => change({ start: to > 0 ? to : null });
    }
  }

  function show(search) {
    query = new URLSearchParams(search);
    byId("search").value = query.get("find") ?? "";
    const offered = (filters) => Object.entries(filters).filter(([name]) => isKnown(name));
    fill("filters", offered(CHOICES).map(choice), offered(RANGES).map(range));
    draw();
  }

  byId("search").addEventListener("input", ({ target }) => change({ find: target.value || null }));
  byId("clear").addEventListener("click", () => show(query.has("sort") ? { sort: query.get("sort") } : ""));
  addEventListener("popstate", () => show(location.search));
  addEventListener("beforeprint", () => draw(true));
  addEventListener("afterprint", () => draw());
  show(location.search);
}
