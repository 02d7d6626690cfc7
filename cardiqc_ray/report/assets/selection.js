"use strict";
// Which rows of a list are chosen, and in what order. The address's query holds both, so that Back, a reload, a link and
// the stack's page all get the same list: ?group=HCM&ef_percent_to=50&sort=-edv_ml

// By column. An empty value in the query chooses the rows that have none.
const CHOICES = {
  group: "Group",
  vendor: "Vendor",
  visit: "Visit",
  flags: "Flag",
  trusted: "Trusted",
  abnormal: "Abnormal",
  reviewed: "Reviewed",
  corrected: "Corrected",
  why_not: "Left out for",
};
const RANGES = { ef_percent: "EF (%)", infarct_percent: "Infarct (%)" };
const IDS = ["stack_id", "exam_id", "subject_id", "infarct_stack_id"];
const STACK_ORDER = `-${DATA.order}`;

const valuesOf = (row, name) => [row[name] ?? []].flat().map((value) => (value === true ? "yes" : value === false ? "no" : String(value)));

function listedStacks() {
  const stacks = window.STACKS ? records(window.STACKS) : [];
  const anyReviewed = stacks.some((stack) => stack.decisions);
  for (const stack of stacks) {
    stack.share = "rejected" in stack ? stack.rejected / stack.slices : null;
    stack.reviewed = anyReviewed ? stack.decisions > 0 : null;
    stack.corrected = anyReviewed ? stack.correction !== null : null;
  }
  return stacks;
}

// A group, vendor or flag is found by its whole name, so that LVNC isn't non-LVNC. Other text is a part of a pseudonym.
function found(rows, text) {
  if (!text) return rows;
  const named = rows.filter((row) => ["group", "vendor", "flags"].some((name) => valuesOf(row, name).some((value) => value.toLowerCase() === text)));
  return named.length ? named : rows.filter((row) => IDS.some((name) => row[name]?.includes(text)));
}

function passes(row, key, wanted) {
  if (Object.hasOwn(CHOICES, key)) return wanted ? valuesOf(row, key).includes(wanted) : !valuesOf(row, key).length;
  const [, name, end] = key.match(/^(.+)_(from|to)$/) ?? [];
  if (!Object.hasOwn(RANGES, name)) return true;
  return (row[name] ?? null) !== null && (end === "from" ? row[name] >= Number(wanted) : row[name] <= Number(wanted));
}

// An order is a column's name, with a minus before it to descend. What isn't known comes last either way.
function selected(rows, query, usualOrder) {
  const order = query.get("sort") ?? usualOrder;
  const [name, sign] = order.startsWith("-") ? [order.slice(1), -1] : [order, 1];
  const compare = (one, other) => {
    const [a, b] = [one[name] ?? null, other[name] ?? null];
    return a === null || b === null ? (a === null) - (b === null) : ((a > b) - (a < b)) * sign;
  };
  const conditions = [...query];
  return found(rows, query.get("find")?.trim().toLowerCase())
    .filter((row) => conditions.every(([key, wanted]) => passes(row, key, wanted)))
    .sort(compare);
}
