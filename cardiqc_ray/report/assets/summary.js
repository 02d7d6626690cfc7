"use strict";
// The lines of text that describe a stack, for a run of any pipeline.

/**
 * The columns that hold the ends of a measure's 90% interval.
 * @type {Partial<Record<ListedMeasure, ListedMeasure[]>>}
 */
const INTERVAL_COLUMNS = {
  ef_percent: ["ef_low", "ef_high"],
  edv_ml: ["edv_low_ml", "edv_high_ml"],
  esv_ml: ["esv_low_ml", "esv_high_ml"],
  rv_ef_percent: ["rv_ef_low", "rv_ef_high"],
  rv_edv_ml: ["rv_edv_low_ml", "rv_edv_high_ml"],
  rv_esv_ml: ["rv_esv_low_ml", "rv_esv_high_ml"],
  infarct_percent: ["infarct_low", "infarct_high"],
};
const MAIN_MEASURES = ["ef_percent", "infarct_percent"];
const INTERVAL_TITLE = "Its 90% interval";

/** @type {(stack: Measures, name: ListedMeasure) => string | false} */
function intervalOf(stack, name) {
  const [low = null, high = null] = (INTERVAL_COLUMNS[name] ?? []).map((column) => stack[column]);
  return low !== null && interval(low, high);
}

/** @type {(ends: string | false) => Child} */
const inBrackets = (ends) => ends && html("span", { title: INTERVAL_TITLE }, ` (${ends})`);

/**
 * Make a measure's large figure. A main measure's interval gets a figure of its own, and any other's follows the unit.
 * @param {Measures} stack
 * @param {Quantity<ListedMeasure>} quantity
 */
function measureFigures(stack, [name, title, unit, digits]) {
  const [ends, isMain] = [intervalOf(stack, name), MAIN_MEASURES.includes(name)];
  const figure = keyFigure(title, number(stack[name], digits), stack[name] !== null && [unit, !isMain && inBrackets(ends)]);
  return [figure, isMain && ends && keyFigure(INTERVAL_TITLE, ends)];
}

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

/**
 * Give the verdict on the right ventricle, if the stack has one. A doubt that both ventricles share isn't repeated.
 * @param {Pick<StackRow, "doubt"> & RightVerdict} stack
 */
function rightVerdict({ doubt, rv_trusted = null, rv_doubt = null }) {
  if (rv_trusted === null) return null;
  const shared = doubt?.split(". ") ?? [];
  const further = rv_doubt?.split(". ").filter((sentence) => !shared.includes(sentence)) ?? [];
  const verdict = html("strong", { class: rv_trusted ? null : "alarm" }, `Right ventricle ${rv_trusted ? "trusted" : "not trusted"}.`);
  return html("span", { id: "rv-trust" }, verdict, further.map((sentence) => ` ${sentence}.`));
}

/**
 * Say how likely the model finds each ventricle in a slice, if that ventricle ends at it or beside it.
 * @param {{ slices: SlicePresence[] }} view
 * @param {SlicePresence} slice
 */
function presenceLine({ slices }, slice) {
  const neighbours = [-1, 1].map((step) => slices.find((other) => other.phase === slice.phase && other.slice_index === slice.slice_index + step));
  /** @type {(column: "lv_presence" | "rv_presence", title: string) => string | false} */
  const chance = (column, title) => {
    /** @param {SlicePresence} [one] */
    const isInside = (one) => (one?.[column] ?? 0) >= 0.5;
    return neighbours.some((other) => isInside(other) !== isInside(slice)) && typeof slice[column] === "number" && `${title} ${percent(slice[column])}`;
  };
  const chances = withoutBlanks([chance("lv_presence", "left ventricle"), chance("rv_presence", "right ventricle")]);
  return chances.length > 0 && html("p", { class: "muted", id: "presence" }, `The chance that an expert would outline it here: ${chances.join(", ")}.`);
}

/** @param {StackRow} stack */
const correctionNote = (stack) => stack.correction && html("p", { class: "note", id: "correction" }, `Corrected in review. ${stack.correction}.`);

/** @param {StackRow | ReviewedSlice} row */
const commentLine = (row) => row.comment && html("p", { class: "comment" }, row.comment);

/** @param {StackRow} stack */
const flagLines = (stack) =>
  stack.flags.map((name) => html("p", {}, "⚑ ", html("code", {}, name), " ", html("span", { class: "muted" }, DATA.flags[name])));
