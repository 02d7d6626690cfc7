"use strict";
// The lines of text that describe a stack, for a run of any pipeline.

/** @param {StackRow} stack */
function identityLine(stack) {
  const facts = [
    stack.group && `Group ${stack.group}`,
    stack.vendor,
    stack.field_strength_t && `${number(stack.field_strength_t, 1)} T`,
    `${stack.n_slices} slices${stack.slice_spacing_mm ? `, ${number(stack.slice_spacing_mm, 1)} mm apart` : ""}`,
    `${stack.n_frames} ${stack.n_frames === 1 ? "frame" : "frames"}`,
  ];
  return html("p", {}, html("b", {}, stack.stack_id), html("span", { class: "muted" }, ` · patient ${stack.subject_id} · ${withoutBlanks(facts).join(" · ")}`));
}

/** @type {(isGood: boolean | null, ...text: Child[]) => HTMLElement} */
const badge = (isGood, ...text) => html("span", { class: isGood ? "badge" : "badge rejected" }, text);

/** @param {StackRow} stack */
const trustBadge = (stack) => badge(stack.trusted, stack.trusted ? "✓ Trusted" : "✕ Not trusted");

/** @param {StackRow} stack */
const trustLine = (stack) => html("p", { id: "trust" }, trustBadge(stack), stack.doubt && ` ${stack.doubt}.`);

/** @param {StackRow} stack */
const correctionNote = (stack) => stack.correction && html("p", { class: "note", id: "correction" }, `Corrected in review. ${stack.correction}.`);

/** @param {StackRow | ReviewedSlice} row */
const commentLine = (row) => row.comment && html("p", { class: "comment" }, row.comment);

/** @param {StackRow} stack */
const flagLines = (stack) =>
  stack.flags.map((name) => html("p", {}, "⚑ ", html("code", {}, name), " ", html("span", { class: "muted" }, DATA.flags[name])));
