"use strict";
// What the review page draws of a stack, for a run of any kind. `review.js` holds the state, and calls these.

const PHASE_NAMES = { ED: "End-diastole", ES: "End-systole", single: "Slices" };
// In pixels: a card's caption, a strip's heading, and the range of a tile's side.
const CAPTION = 21;
const HEADING = 24;
const TILE_SIDES = [48, 150];

const frameOf = (view, phase) => view.stack[`${phase.toLowerCase()}_frame`] ?? null;
const hasLeft = (row) => row.segmented ?? row.cavity_voxels + row.myocardium_voxels > 0;
const isSame = (row, other) => row.phase === other.phase && row.slice_index === other.slice_index;

function drawSummary({ stack, model, edited }) {
  const known = DATA.headline.filter(([name]) => stack[name] !== null || (model?.[name] ?? null) !== null);
  const measure = ([name, title, unit, digits]) => {
    const [now, before] = [stack[name], model?.[name] ?? null].map((value) => number(value, digits));
    const [low, high] = ["low", "high"].map((end) => stack[name.replace(/percent$/, end)] ?? null);
    const interval = name.endsWith("percent") && low !== null && ` (${number(low)}–${number(high)})`;
    const value = html("dd", {}, html("span", { id: name }, now), " ", html("small", {}, unit, interval));
    return html("div", {}, html("dt", {}, title, model && before !== now && `, was ${before}`), value);
  };
  const badge = (text, sound) => html("span", { class: sound ? "badge" : "badge rejected" }, text);
  fill(
    "summary",
    html("dl", { class: "figures" }, known.map(measure)),
    html(
      "p",
      { id: "trust" },
      typeof stack.trusted === "boolean" && badge(stack.trusted ? "✓ Trusted" : "✕ Not trusted", stack.trusted),
      stack.review && badge(stack.review === "keep" ? "Accepted" : "Rejected", stack.review === "keep"),
      stack.corrected && badge("Corrected", true),
      stack.doubt && `${stack.doubt}. `,
      html("span", { class: "id muted" }, stack.stack_id),
    ),
    edited && html("p", { class: "note", id: "edited" }, edited),
  );
  fill(
    "about",
    identity(stack),
    stack.correction && html("p", { id: "correction" }, `${stack.correction}.`),
    stack.comment && html("p", { class: "comment" }, stack.comment),
    flagsOf(stack),
  );
}

function drawVerdict(row) {
  const by = (row.review || row.corrected) && row.by ? ` by ${row.by}` : "";
  const verdict = row.keep ? (row.corrected && !row.review ? "✎ Corrected" : "✓ Kept") : "✕ Rejected";
  fill(
    "verdict",
    html("p", {}, html("b", {}, sliceName(row)), " ", html("span", { class: row.keep ? "badge" : "badge rejected" }, verdict, by), DATA.judged && ` Risk ${number(row.risk, 2)}.`),
    row.model_keep === false && html("p", { class: "muted" }, `The model rejected it: ${row.model_reason}.`),
    row.rv_keep === false && html("p", { class: "muted" }, "The right ventricle's contour may be wrong here."),
    row.comment && html("p", { class: "comment" }, row.comment),
  );
  fill("ventricle-title", hasLeft(row) ? "Not ventricle" : "Is ventricle");
}

function drawStrips(view, current, picture, choose) {
  const state = (row) => (!row.keep ? "✕ rejected" : row.corrected ? "✎ corrected" : hasLeft(row) ? "✓ kept" : "outside");
  const card = (row) =>
    html(
      "button",
      { class: row.keep ? "slice" : "slice rejected", "aria-current": row === current, title: present([row.reason, row.by]).join(" · "), click: () => choose(row) },
      outlinedTile(view, row, picture),
      html("span", { class: "state" }, `${row.slice_index} ${state(row)}`, row.review && " •"),
    );
  const title = (phase) => html("h3", {}, PHASE_NAMES[phase], " ", html("span", { class: "muted" }, frameOf(view, phase) !== null && `frame ${frameOf(view, phase)}; `, "base to apex"));
  fill("strips", phasesOf(view).map((phase) => [title(phase), strip(fromBase(view, phase).map(card))]));
  fitStrips(view);
}

function outlinedTile(view, row, picture) {
  if (!view.outlines) return tile(view, row, picture);
  const { phases, paths } = view.outlines;
  return sheetTile(view, 2 * phases.indexOf(row.phase) + picture, row.slice_index, paths[row.phase][row.slice_index], `${sliceName(row)}, ${DATA.tiles[picture]}`);
}

// The largest tiles at which every slice of every phase is in the window at once.
function fitStrips(view) {
  const [phases, count] = [phasesOf(view).length, view.stack.n_slices];
  const height = innerHeight - byId("work").getBoundingClientRect().top - scrollY - 6;
  byId("work").style.setProperty("--height", `${height}px`);
  const width = byId("strips").clientWidth;
  const sideAt = (across) => Math.min(width / across - 4, (height / phases - HEADING) / Math.ceil(count / across) - CAPTION, TILE_SIDES[1]);
  let across = count;
  for (let fewer = count; fewer > 0; fewer--) if (sideAt(fewer) > sideAt(across)) across = fewer;
  for (const element of byId("strips").querySelectorAll(".strip")) {
    element.style.gridTemplateColumns = `repeat(${across}, minmax(0, ${Math.floor(Math.max(sideAt(across), TILE_SIDES[0]))}px))`;
  }
}

function drawQueue(view, mode, goTo) {
  const ofAnExam = (item) => [
    html("b", {}, item.rank + 1),
    html("span", {}, item.stack_id.slice(0, 7), item.corrected && " ✎"),
    item.review ? (item.review === "keep" ? "✓ accepted" : "✕ rejected") : item.trusted === false ? "not trusted" : item.trusted && "trusted",
  ];
  const ofASlice = (item) => [
    html("b", {}, number(item.risk, 2)),
    html("span", {}, `${item.stack_id.slice(0, 7)} ${sliceName(item)}`),
    `${item.keep ? "✓ kept" : "✕ rejected"}${item.decided ? " •" : ""}`,
  ];
  const line = (item) => {
    const [first, name, state] = (mode === "exams" ? ofAnExam : ofASlice)(item);
    const open = item.with.length > 0 && `open with ${item.with.join(", ")} · `;
    return html("button", { "aria-current": item.rank === view.rank, click: () => goTo(item.rank) }, first, name, html("span", {}, open, state));
  };
  fill("order", mode === "exams" ? "The most doubtful first" : "Riskiest first; • marks a decided slice");
  fill("queue", view.queue.map(line));
  fill("progress", `${number(view.decided)} of ${number(view.total)} ${mode === "exams" ? "stacks" : "slices"} decided`);
  const others = [...new Set(view.news.others.map(([name]) => name))];
  fill("others", view.beside.length > 0 ? html("b", {}, `${view.beside.join(", ")} has this stack open too`) : others.length > 0 && `With ${others.join(", ")}`);
  for (const own of ["exams", "slices"]) byId(`by-${own}`).setAttribute("aria-pressed", own === mode);
  byId("thresholds").hidden = !(mode === "slices" && DATA.judged);
}

function drawHistory(view, undoButton) {
  const line = (one) => html("tr", {}, [one.when.slice(0, 16).replace("T", " "), one.who, [one.what, one.comment && `: ${one.comment}`], undoButton(one)].map((cell) => html("td", {}, cell)));
  fill("history", view.decisions.length > 0 && [html("h3", {}, "Decisions on this stack"), html("table", {}, html("tbody", {}, view.decisions.map(line)))]);
}
