"use strict";
// A curated stack's verdicts, as the report draws them.

const PHASE_TITLES = { ED: "End-diastole", ES: "End-systole", single: "Single frame" };

function drawSummary(view) {
  const { stack } = view;
  const single = phasesOf(view).includes("single");
  const ofThesePhases = (name) => (name === "cavity_ml" ? single : !single || name === "mass_g" || name === "tv_percent");
  const applies = (name) => ofThesePhases(name) && (stack[name] !== null || !name.startsWith("rv_"));
  const interval = stack.ef_low !== null && figure("Its 90% interval", `${number(stack.ef_low)}–${number(stack.ef_high)}`);
  fill(
    "summary",
    identity(stack),
    stack.trusted !== null &&
      html("p", { id: "trust" }, html("span", { class: stack.trusted ? "badge" : "badge rejected" }, stack.trusted ? "✓ Trusted" : "✕ Not trusted"), stack.doubt && ` ${stack.doubt}.`),
    html(
      "dl",
      { class: "figures" },
      DATA.measures.filter(([name]) => applies(name)).map(([name, title, unit, digits]) => [
        figure(title, number(stack[name], digits), stack[name] !== null && unit),
        name === "ef_percent" && interval,
      ]),
      figure("TV%, kept slices", number(stack.tv_percent_kept, 1)),
      stack.lvnc !== null && figure("TV% over LVNC cut-off", stack.lvnc ? "yes" : "no"),
      figure("Slices kept", number(stack.n_kept), `of ${view.slices.length}`),
      figure("Coverage", percent(stack.coverage)),
    ),
    stack.review && html("p", { class: "note" }, `The whole stack was ${stack.review === "keep" ? "kept" : "rejected"} in review.`),
    stack.correction && html("p", { class: "note", id: "correction" }, `Corrected in review. ${stack.correction}.`),
    stack.comment && html("p", { class: "comment" }, stack.comment),
    flagsOf(stack),
  );
}

function drawSlice(view, row) {
  fill("pair", ["Raw", "Enhanced"].map((title, enhanced) => html("figure", {}, tile(view, row, enhanced), html("figcaption", {}, title))));
  const verdict = `${row.keep ? "✓ Kept" : "✕ Rejected"}${row.review ? " in review" : row.keep && !row.model_keep ? " as corrected" : ""}`;
  fill(
    "verdict",
    html("h3", {}, `${PHASE_TITLES[row.phase]}, slice ${row.slice_index}`),
    html("span", { class: row.keep ? "badge" : "badge rejected" }, verdict),
    html("p", {}, row.model_keep ? `The model kept it, as ${row.quality} quality.` : `The model rejected it: ${row.model_reason}.`),
    html("p", { class: "muted" }, `Risk ${number(row.risk, 3)}; ${DATA.max_risk === null ? "another gate decided" : `the threshold is ${number(DATA.max_risk, 3)}`}.`, !row.segmented && " The mask is empty."),
    row.corrected && html("p", {}, "A reviewer corrected its mask."),
    row.rv_keep === false && html("p", {}, "The right ventricle's contour may be wrong here."),
    row.fractal_dimension && html("p", { class: "muted" }, `Fractal dimension ${number(row.fractal_dimension, 2)}.`),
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
      html("span", { class: "state" }, row.keep ? "✓ kept" : "✕ rejected", row.review && " •", row.corrected && " ✎"),
      html("span", { class: "muted" }, `${row.slice_index} · risk ${number(row.risk, 2)}`),
    );
  fill(
    "strips",
    phasesOf(view).map((phase) => {
      const rows = fromBase(view, phase);
      const frame = { ED: view.stack.ed_frame, ES: view.stack.es_frame }[phase] ?? null;
      const notes = [
        frame !== null && `frame ${frame}`,
        view.outlines && "base to apex",
        withRaw && "raw above, enhanced below",
        rows.some((row) => row.review) && "• decided in review",
        rows.some((row) => row.corrected) && "✎ corrected",
      ];
      return [html("h3", {}, PHASE_TITLES[phase], " ", html("span", { class: "muted" }, present(notes).join("; "))), strip(rows.map(card))];
    }),
  );
}

// Without the columns that are empty.
function tableOf(titles, rows) {
  const line = (tag, cells) => html("tr", {}, cells.map((cell, k) => rows.some((row) => row[k]) && html(tag, {}, cell)));
  return html("table", {}, html("thead", {}, line("th", titles)), html("tbody", {}, rows.map((cells) => line("td", cells))));
}

function drawHistory(view) {
  const rows = view.decisions.map((one) => [one.when.replace("T", " "), one.who, one.what, one.comment]);
  fill("history", rows.length > 0 && [html("h2", {}, "Decisions in review"), tableOf(["When", "Who", "What", "Comment"], rows)]);
}
