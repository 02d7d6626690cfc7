"use strict";
// The list of stacks. Only one page of it is ever in the document, so a large run opens as fast as a small one.

const PAGE = 25;

function listStacks(stacks) {
  for (const stack of stacks) {
    stack.share = "rejected" in stack ? stack.rejected / stack.slices : null;
    stack.flags = stack.flags.join(", ") || null;
    stack.words = [stack.stack_id, stack.group, stack.vendor, stack.flags].join("\n").toLowerCase();
  }
  const reviewText = (stack) => (stack.review === "reject" ? "stack rejected" : number(stack.decisions));
  const columns = [
    { name: "stack_id", title: "Stack", show: (stack) => html("a", { class: "id", href: `stack.html#${stack.stack_id}` }, stack.stack_id) },
    { name: "group", title: "Group" },
    { name: "vendor", title: "Vendor" },
    { name: "abnormal", title: "Finding", show: (stack) => (stack.abnormal ? "abnormal" : "normal") },
    { name: "share", title: "Rejected", numeric: true, show: (stack) => `${stack.rejected} of ${stack.slices}` },
    { name: "coverage", title: "Coverage", numeric: true, show: (stack) => percent(stack.coverage) },
    ...DATA.measures.map(([name, title, unit, digits]) => (
      { name, title: unit ? `${title} (${unit})` : title, numeric: true, show: (stack) => number(stack[name], digits) }
    )),
    { name: "decisions", title: "Decisions", numeric: true, show: (stack) => stack.decisions > 0 && reviewText(stack) },
    { name: "flags", title: "Flags" },
  ].filter(({ name }) => stacks.some((stack) => (name === "decisions" ? stack.decisions : (stack[name] ?? null) !== null)));
  let order = { name: DATA.order, descending: true };
  let start = 0;

  function compare(one, other) {
    const [a, b] = [one[order.name], other[order.name]];
    if (a === null || b === null) return (a === null) - (b === null);
    return ((a > b) - (a < b)) * (order.descending ? -1 : 1);
  }

  function heading({ name, title, numeric }) {
    const click = () => {
      order = { name, descending: order.name === name ? !order.descending : Boolean(numeric) };
      draw(0);
    };
    const sorted = order.name === name ? (order.descending ? "descending" : "ascending") : null;
    return html("th", { class: numeric ? "n" : null, "aria-sort": sorted }, html("button", { click }, title));
  }

  function draw(from) {
    const sought = byId("search").value.trim().toLowerCase();
    const onlyReviewed = byId("reviewed")?.checked;
    const found = stacks.filter((stack) => stack.words.includes(sought) && (!onlyReviewed || stack.decisions)).sort(compare);
    const shown = found.slice((start = from), from + PAGE);
    const cell = (stack, { name, numeric, show }) => html("td", { class: numeric ? "n" : null }, show ? show(stack) : stack[name]);
    fill(
      "list",
      html("thead", {}, html("tr", {}, columns.map(heading))),
      html("tbody", {}, shown.map((stack) => html("tr", {}, columns.map((column) => cell(stack, column))))),
    );
    fill("range", found.length ? `${number(from + 1)} to ${number(from + shown.length)} of ${number(found.length)}` : "No stack matches.");
    byId("previous").disabled = from === 0;
    byId("next").disabled = from + PAGE >= found.length;
  }

  for (const id of ["search", "reviewed"]) byId(id)?.addEventListener("input", () => draw(0));
  byId("previous").addEventListener("click", () => draw(start - PAGE));
  byId("next").addEventListener("click", () => draw(start + PAGE));
  draw(0);
}

if (byId("list") && window.STACKS) listStacks(records(window.STACKS));
