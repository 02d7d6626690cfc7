"use strict";
// What stack.js draws of a stack of late enhancement.

function drawStack({ stack, segments }) {
  const shown = (name, digits) => {
    const [value, least] = [stack[name], 10 ** -digits];
    if (name !== "abnormal_probability" || value === null || (value >= least && value <= 1 - least)) return number(value, digits);
    return value < least ? `< ${number(least, digits)}` : `> ${number(1 - least, digits)}`;
  };
  fill(
    "summary",
    identity(stack),
    html("p", { id: "trust" }, html("span", { class: stack.trusted ? "badge" : "badge rejected" }, stack.trusted ? "✓ Trusted" : "✕ Not trusted"), stack.doubt && ` ${stack.doubt}.`),
    html(
      "dl",
      { class: "figures" },
      figure("Finding", stack.abnormal ? "abnormal" : "normal"),
      DATA.measures.map(([name, title, unit, digits]) => [
        figure(title, shown(name, digits), stack[name] !== null && unit),
        name === "infarct_percent" && stack.infarct_low !== null && figure("Its 90% interval", `${number(stack.infarct_low)}–${number(stack.infarct_high)}`),
      ]),
    ),
    stack.correction && html("p", { class: "note", id: "correction" }, `Corrected in review. ${stack.correction}.`),
    stack.comment && html("p", { class: "comment" }, stack.comment),
    flagsOf(stack),
  );
  drawSegments(segments);
}

function drawSegments(segments) {
  const known = segments.filter((row) => row.infarct_percent !== null);
  const charts = [["infarct_percent", "Infarct", "% of the segment"], ["transmurality", "Transmurality", "% of the wall's thickness"]].map(
    ([name, title, unit]) => known.length > 0 && bullseye(segments, name, { title, unit, darkest: 100, digits: 0 }),
  );
  const why = !known.length
    ? "There are no segments. They need a right ventricle, and three slices from the base towards the apex."
    : known.length <= 2 && "Neither the header nor the anatomy tells anterior from inferior, so most segments aren't known.";
  fill("bullseyes", charts, why && html("p", { class: "muted" }, why));
}

function drawChosen(view, current, choose) {
  const share = ({ infarct_percent: size, has_infarct: any }) =>
    size === null ? "no ventricle" : any ? `infarct ${size < 1 ? "< 1" : number(size)}%` : "no infarct";
  fill("pair", [["Contours", 1], ["Grad-CAM", 0]].map(([title, second]) => html("figure", {}, tile(view, current, second), html("figcaption", {}, title))));
  fill(
    "verdict",
    html("h3", {}, `Slice ${current.slice_index}`),
    html("span", { class: current.has_infarct ? "badge rejected" : "badge" }, share(current)),
    current.corrected && html("p", {}, "A reviewer corrected its mask."),
    !current.keep && html("p", {}, "A reviewer rejected its mask."),
    current.comment && html("p", { class: "comment" }, current.comment),
    current.no_reflow_percent > 0 && html("p", {}, `No-reflow is ${number(current.no_reflow_percent, 1)}% of its myocardium.`),
    html("p", {}, `The segmenters' agreement on its myocardium is ${number(current.agreement, 2)}.`),
    view.stack.attention_in_heart !== null &&
      html("p", {}, `Over the stack, ${percent(view.stack.attention_in_heart)} of Grad-CAM lies inside the ventricle, against ${percent(view.stack.attention_by_chance)} by chance.`),
  );
  const card = (row) =>
    html(
      "button",
      { class: row.has_infarct ? "slice rejected" : "slice", "aria-current": row === current, click: () => choose(row) },
      tile(view, row, 1),
      tile(view, row, 0),
      html("span", { class: "state" }, `${row.slice_index} · ${share(row)}`),
    );
  const notes = html("span", { class: "muted" }, "base to apex; contours above, Grad-CAM below");
  fill("strips", html("h3", {}, "Slices ", notes), strip(fromBase(view, "single").map(card)));
}
