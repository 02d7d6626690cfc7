"use strict";
// The list of stacks.

function listStacks(stacks) {
  const link = (stack, search) => [
    html("a", { class: "id", href: `stack.html${search}#${stack.stack_id}` }, stack.stack_id),
    html("div", { class: "id muted" }, stack.subject_id),
  ];
  const reviewText = (stack) => (stack.review === "reject" ? "stack rejected" : number(stack.decisions));
  const interval = { name: "ef_low", title: "Its 90% interval", numeric: true, show: (stack) => stack.ef_low !== null && `${number(stack.ef_low)}–${number(stack.ef_high)}` };
  const columns = [
    { name: "subject_id", title: "Stack, and its patient", show: link },
    { name: "group", title: "Group" },
    { name: "vendor", title: "Vendor" },
    { name: "abnormal", title: "Finding", show: (stack) => (stack.abnormal ? "abnormal" : "normal") },
    { name: "trusted", title: "Trusted", show: (stack) => stack.trusted !== null && html("span", { title: stack.doubt }, stack.trusted ? "yes" : "no") },
    { name: "share", title: "Rejected", numeric: true, show: (stack) => `${stack.rejected} of ${stack.slices}` },
    { name: "coverage", title: "Coverage", numeric: true, show: (stack) => percent(stack.coverage) },
    ...DATA.measures.map(numericColumn).flatMap((column) => (column.name === "ef_percent" ? [column, interval] : column)),
    { name: "decisions", title: "Decisions", numeric: true, show: (stack) => stack.decisions > 0 && reviewText(stack) },
    { name: "correction", title: "Corrected", show: (stack) => stack.correction && html("span", { title: stack.correction }, "yes") },
    { name: "flags", title: "Flags" },
  ].filter(({ name }) => name !== "decisions" || stacks.some((stack) => stack.decisions));
  listRows(stacks, columns, STACK_ORDER, "stack");
}

if (byId("list") && window.STACKS) listStacks(listedStacks());
