"use strict";
// One stack of the report, named in the address: stack.html#STACK or stack.html#STACK/PHASE/SLICE.
// The script of the run's kind gives `drawStack` and `drawChosen`.

const stacks = listedStacks();
// The list that the reader came from.
const listed = selected(stacks, new URLSearchParams(location.search), STACK_ORDER);
let view = null;
let current = null;

const addressOf = (row) => `#${view.stack.stack_id}/${row.phase}/${row.slice_index}`;
const choose = (row) => location.replace(addressOf(row));

async function load(entry) {
  const loaded = await loadScript(`stacks/${entry.file}`, "VIEW");
  return loaded && { ...loaded, sheet: `../previews/${entry.stack_id}.jpg` };
}

function drawNavigation(place) {
  byId("cohort").search = location.search;
  fill("place", place >= 0 && `${number(place + 1)} of ${number(listed.length)}`);
  for (const [name, entry] of [["previous", listed[place - 1]], ["next", listed[place + 1]]]) {
    if (entry) byId(name).href = `#${entry.stack_id}`;
    else byId(name).removeAttribute("href");
  }
}

async function show() {
  const address = location.hash;
  const [id, phase, index] = address.slice(1).split("/");
  const entry = id ? stacks.find((one) => one.stack_id === id) : listed[0];
  if (!view || view.stack.stack_id !== id) {
    const loaded = entry && (await load(entry));
    const pictured = loaded && (await hasPictures(loaded));
    if (location.hash !== address) return;
    view = loaded;
    byId("view").hidden = !view;
    drawNavigation(listed.indexOf(entry));
    if (!view) return showProblem("The report has no such stack. If the run has changed, write the report again: cardiqc report RUN");
    showProblem(pictured ? null : NO_PICTURES);
    document.title = `${view.stack.stack_id} · cardiqc`;
    drawStack(view);
  }
  const first = fromBase(view, phasesOf(view)[0]);
  current = view.slices.find((row) => row.phase === phase && String(row.slice_index) === index) ?? first[Math.floor((first.length - 1) / 2)];
  drawChosen(view, current, choose);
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
