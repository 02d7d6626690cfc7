"use strict";
// A stack's pictures and verdicts, as the report and the review page both draw them.
// A `view` has the stack's row, its slices' rows, its decisions, its outlines, and `sheet`, the address of its pictures.

const PHASE_TITLES = { ED: "End-diastole", ES: "End-systole", single: "Single frame" };
const MOST_ACROSS = 14;
const NO_PICTURES = "This stack's pictures are missing from the run's folder previews/.";

const phasesOf = (view) => [...new Set(view.slices.map((row) => row.phase))];
const sliceName = (row) => `${row.phase === "single" ? "" : `${row.phase} `}slice ${row.slice_index}`;

function fromBase(view, phase) {
  const rows = view.slices.filter((row) => row.phase === phase);
  return view.outlines?.base_first === false ? rows.reverse() : rows;
}

function beside(view, row, step) {
  const rows = fromBase(view, row.phase);
  return rows[rows.indexOf(row) + step] ?? row;
}

const inOtherPhase = (view, row) =>
  view.slices.find((other) => other.slice_index === row.slice_index && other.phase !== row.phase) ?? row;

async function hasPictures(view) {
  const loaded = new Promise((resolve) => html("img", { load: () => resolve(true), error: () => resolve(false), src: view.sheet }));
  return view.outlines !== null && loaded;
}

function tile(view, row, enhanced) {
  const label = `${sliceName(row)}, ${enhanced ? "enhanced" : "raw"}`;
  if (!view.outlines) return svg("svg", { class: "tile", role: "img", "aria-label": label });
  const { view: side, phases, paths } = view.outlines;
  const image = svg("image", {
    href: view.sheet,
    x: -side * row.slice_index,
    y: -side * (2 * phases.indexOf(row.phase) + enhanced),
    width: side * paths[row.phase].length,
    height: side * 2 * phases.length,
  });
  // Outlines were traced through the centres of pixels.
  const outlines = ["trabeculae", "epicardium", "endocardium"].map((name) =>
    svg("path", { class: name, d: paths[row.phase][row.slice_index][name], transform: "translate(.5 .5)" }),
  );
  // The margin hides what smoothing draws in from the neighbouring tiles.
  const viewBox = `2 2 ${side - 4} ${side - 4}`;
  return svg("svg", { class: "tile", viewBox, role: "img", "aria-label": label }, image, enhanced && outlines);
}

function drawSummary(view) {
  const { stack } = view;
  const single = phasesOf(view).includes("single");
  const applies = (name) => (name === "cavity_ml" ? single : !single || name === "mass_g" || name === "tv_percent");
  const facts = [
    stack.group && `Group ${stack.group}`,
    stack.vendor,
    stack.field_strength_t && `${number(stack.field_strength_t, 1)} T`,
    `${stack.n_slices} slices${stack.slice_spacing_mm ? `, ${number(stack.slice_spacing_mm, 1)} mm apart` : ""}`,
    `${stack.n_frames} ${stack.n_frames === 1 ? "frame" : "frames"}`,
  ];
  fill(
    "summary",
    html("p", {}, html("b", {}, stack.stack_id), html("span", { class: "muted" }, ` · patient ${stack.subject_id} · ${present(facts).join(" · ")}`)),
    html(
      "dl",
      { class: "figures" },
      DATA.measures.filter(([name]) => applies(name)).map(([name, title, unit, digits]) =>
        figure(title, number(stack[name], digits), stack[name] !== null && unit),
      ),
      figure("TV%, kept slices", number(stack.tv_percent_kept, 1)),
      stack.lvnc !== null && figure("TV% over LVNC cut-off", stack.lvnc ? "yes" : "no"),
      figure("Slices kept", number(stack.n_kept), `of ${view.slices.length}`),
      figure("Coverage", percent(stack.coverage)),
    ),
    stack.review && html("p", { class: "note" }, `The whole stack was ${stack.review === "keep" ? "kept" : "rejected"} in review.`),
    stack.comment && html("p", { class: "comment" }, stack.comment),
    stack.flags.map((name) => html("p", {}, "⚑ ", html("code", {}, name), " ", html("span", { class: "muted" }, DATA.flags[name]))),
  );
}

function drawSlice(view, row) {
  fill("pair", ["Raw", "Enhanced"].map((title, enhanced) => html("figure", {}, tile(view, row, enhanced), html("figcaption", {}, title))));
  const verdict = `${row.keep ? "✓ Kept" : "✕ Rejected"}${row.review ? " in review" : ""}`;
  fill(
    "verdict",
    html("h3", {}, `${PHASE_TITLES[row.phase]}, slice ${row.slice_index}`),
    html("span", { class: row.keep ? "badge" : "badge rejected" }, verdict),
    html("p", {}, row.model_keep ? `The model kept it, as ${row.quality} quality.` : `The model rejected it: ${row.model_reason}.`),
    html("p", { class: "muted" }, `Risk ${number(row.risk, 3)}; ${DATA.max_risk === null ? "another gate decided" : `the threshold is ${number(DATA.max_risk, 3)}`}.`, !row.segmented && " The mask is empty."),
    row.comment && html("p", { class: "comment" }, row.comment),
  );
}

function drawStrips(view, current, choose, withRaw) {
  const card = (row) =>
    html(
      "button",
      { class: row.keep ? "slice" : "slice rejected", "aria-current": row === current, title: row.reason, click: () => choose(row) },
      withRaw && tile(view, row, 0),
      tile(view, row, 1),
      html("span", { class: "state" }, row.keep ? "✓ kept" : "✕ rejected", row.review && " •"),
      html("span", { class: "muted" }, `${row.slice_index} · risk ${number(row.risk, 2)}`),
    );
  fill(
    "strips",
    phasesOf(view).map((phase) => {
      const rows = fromBase(view, phase);
      const strip = html("div", { class: "strip" }, rows.map(card));
      strip.style.setProperty("--across", Math.ceil(rows.length / Math.ceil(rows.length / MOST_ACROSS)));
      const frame = { ED: view.stack.ed_frame, ES: view.stack.es_frame }[phase] ?? null;
      const notes = [
        frame !== null && `frame ${frame}`,
        view.outlines && "base to apex",
        withRaw && "raw above, enhanced below",
        rows.some((row) => row.review) && "• decided in review",
      ];
      return [html("h3", {}, PHASE_TITLES[phase], " ", html("span", { class: "muted" }, present(notes).join("; "))), strip];
    }),
  );
}

function describe(decision) {
  const what = decision.phase ? sliceName(decision) : "the whole stack";
  const act = { keep: "Kept", reject: "Rejected", comment: decision.comment ? "Commented on" : "Cleared the comment on" };
  return `${act[decision.action]} ${what}`;
}

// Without the columns that are empty.
function tableOf(titles, rows) {
  const line = (tag, cells) => html("tr", {}, cells.map((cell, k) => rows.some((row) => row[k]) && html(tag, {}, cell)));
  return html("table", {}, html("thead", {}, line("th", titles)), html("tbody", {}, rows.map((cells) => line("td", cells))));
}

function drawHistory(view, control = () => null) {
  const rows = view.decisions.map((one) => [one.when.replace("T", " "), one.who, describe(one), one.comment, control(one)]);
  fill("history", rows.length > 0 && [html("h2", {}, "Decisions in review"), tableOf(["When", "Who", "What", "Comment", ""], rows)]);
}

// The key's name, unless it belongs to the browser or to a field that is being used.
function shortcut(event) {
  const taken = event.target.matches("input[type=text]") || (event.target.matches("input[type=range]") && event.key.startsWith("Arrow"));
  return taken || event.ctrlKey || event.metaKey || event.altKey ? null : event.key.toLowerCase();
}
