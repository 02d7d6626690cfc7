"use strict";
// One stack of the report, named in the address: stack.html#STACK or stack.html#STACK/PHASE/SLICE.

const stacks = window.STACKS ? records(window.STACKS) : [];
let view = null;
let current = null;

function drawCurve() {
  const curve = view.outlines?.cavity_curve;
  if (!curve) {
    const why = view.stack.n_frames === 1 ? "the stack has one frame" : view.outlines ? "the source names ED and ES" : "the preview is missing";
    return fill("curve", html("figcaption", {}, `There is no cavity curve: ${why}.`));
  }
  const x = (frame) => 50 + (296 * frame) / (curve.length - 1);
  const y = (share) => 176 - 156 * share;
  const step = Math.ceil(curve.length / 40) * (curve.length > 10 ? 5 : 1);
  const marks = [["ED", view.stack.ed_frame], ["ES", view.stack.es_frame]].filter(([, frame]) => frame !== null);
  const chart = svg(
    "svg",
    { class: "chart", viewBox: "0 0 360 216", role: "img", "aria-label": "The cavity's size in each frame" },
    [0, 0.25, 0.5, 0.75, 1].map((share) => [
      svg("path", { class: share ? "rule" : "axis", d: `M50 ${y(share)}H346` }),
      svg("text", { class: "end", x: 42, y: y(share) + 4 }, number(100 * share)),
    ]),
    curve.map((_, frame) => frame % step === 0 && [
      svg("path", { class: "axis", d: `M${x(frame)} 176v4` }),
      svg("text", { x: x(frame), y: 193 }, frame),
    ]),
    svg("path", { class: "trace", d: `M${curve.map((share, frame) => `${x(frame)} ${y(share)}`).join("L")}` }),
    marks.map(([name, frame]) => [
      svg("circle", { class: "marked", cx: x(frame), cy: y(curve[frame]), r: 4.5 }),
      svg("text", { class: "title", x: x(frame), y: y(curve[frame]) - 9 }, name),
    ]),
    svg("text", { class: "title", x: 198, y: 211 }, "Frame"),
    svg("text", { class: "title", transform: "translate(11 98) rotate(-90)" }, "Cavity (% of its largest)"),
  );
  fill("curve", chart, html("figcaption", {}, "A quick estimate, to find ED and ES. It isn't the EF."));
}

function drawRemarks() {
  const rows = phasesOf(view).flatMap((phase) => fromBase(view, phase)).filter((row) => !row.keep || !row.model_keep || row.comment);
  const cells = (row) => [
    html("a", { class: "unbroken", href: addressOf(row), click: () => scrollTo(0, 0) }, sliceName(row)),
    html("span", { class: "unbroken" }, number(row.risk, 3)),
    html("span", { class: "unbroken" }, row.keep ? "kept" : "rejected", row.review && " in review"),
    row.model_reason,
    row.comment,
  ];
  const titles = ["Slice", "Risk", "Verdict", "What the model found", "Comment"];
  fill("remarks", rows.length > 0 && [html("h2", {}, "Reasons and comments"), tableOf(titles, rows.map(cells))]);
}

const addressOf = (row) => `#${view.stack.stack_id}/${row.phase}/${row.slice_index}`;
const choose = (row) => location.replace(addressOf(row));

function load(entry) {
  return new Promise((resolve) => {
    const done = ({ type, target }) => {
      target.remove();
      resolve(type === "load" ? { ...window.VIEW, sheet: `../previews/${entry.stack_id}.jpg` } : null);
    };
    document.head.append(html("script", { load: done, error: done, src: `stacks/${entry.file}` }));
  });
}

async function show() {
  const address = location.hash;
  const [id, phase, index] = address.slice(1).split("/");
  const place = id ? stacks.findIndex((entry) => entry.stack_id === id) : 0;
  if (!view || view.stack.stack_id !== id) {
    const loaded = stacks[place] && (await load(stacks[place]));
    const pictured = loaded && (await hasPictures(loaded));
    if (location.hash !== address) return;
    view = loaded;
    byId("view").hidden = !view;
    for (const [name, entry] of [["previous", stacks[place - 1]], ["next", stacks[place + 1]]]) {
      if (entry) byId(name).href = `#${entry.stack_id}`;
      else byId(name).removeAttribute("href");
    }
    if (!view) return showProblem("The report has no such stack. If the run has changed, write the report again: cardiqc report RUN");
    showProblem(pictured ? null : NO_PICTURES);
    document.title = `${view.stack.stack_id} · cardiqc`;
    for (const draw of [drawSummary, drawCurve, drawRemarks, drawHistory]) draw(view);
  }
  const first = fromBase(view, phasesOf(view)[0]);
  current = view.slices.find((row) => row.phase === phase && String(row.slice_index) === index) ?? first[Math.floor((first.length - 1) / 2)];
  drawSlice(view, current);
  drawStrips(view, current, choose, true);
}

const KEYS = {
  arrowleft: () => choose(beside(view, current, -1)),
  arrowright: () => choose(beside(view, current, 1)),
  p: () => choose(inOtherPhase(view, current)),
  o: () => byId("outlines").click(),
};

addEventListener("keydown", (event) => {
  const act = view && KEYS[shortcut(event)];
  if (!act) return;
  event.preventDefault();
  act();
});
addEventListener("hashchange", show);
show();
