"use strict";
// The review page. It shows only what the server has confirmed, so a verdict on the screen is a verdict on disk.

const SECONDS_BETWEEN_LOOKS = 2;
// Of a picture, for a key to decide on it.
const SHARE_IN_VIEW = 0.8;
// A run that another gate judged has no threshold of its own.
const FIRST_THRESHOLD = DATA.max_risk ?? 0.5;

// Each tab is one reviewer, until the server is started again.
const me = JSON.parse(sessionStorage.getItem(TOKEN)) ?? { browser: crypto.getRandomValues(new Uint32Array(2)).join("-"), mode: "exams" };
const remember = (changes) => sessionStorage.setItem(TOKEN, JSON.stringify(Object.assign(me, changes)));
const signed = (query) => ({ ...query, who: me.who, browser: me.browser });

let view = null;
// The slice that is shown large. Choosing another leaves the place in the queue, `view.rank`, where it is.
let current = null;
let picture = 1;
let threshold = FIRST_THRESHOLD;
// While a comment is written: the stack or slice that it was opened on.
let editor = null;
// A failed save stays on the screen until another succeeds.
let unsaved = null;
let waiting = 0;
let steps = Promise.resolve();

const setStatus = (text) => fill("status", text);
const addStatus = (text) => byId("status").append(` ${text}`);
const idsOf = ({ stack_id, image_id }) => ({ stack_id, image_id });
const sliceOf = ({ phase, slice_index }) => ({ phase, slice_index });
const here = () => ({ rank: view.rank, stack_id: view.stack.stack_id });

// Steps run in the order of the keys, each on the state that the one before left.
function step(work) {
  waiting += 1;
  document.body.classList.add("busy");
  steps = steps
    .then(work)
    .catch((error) => showProblem(unsaved ?? error.message))
    .finally(() => document.body.classList.toggle("busy", --waiting > 0));
}

async function load(place) {
  const next = await ask("view", signed({ mode: me.mode, ...place }));
  next.sheet = address("sheet", { stack_id: next.stack.stack_id });
  next.pictured = await hasPictures(next);
  return next;
}

// Unless a `slice` is named: the queue's, or of an exam the first that has ventricle, where most goes wrong.
async function go(place, slice = null) {
  const next = await load(place);
  const item = next.queue.find(({ rank }) => rank === next.rank);
  const wanted = [slice, item.stack_id === next.stack.stack_id && item].find((one) => one?.phase && one.slice_index !== null);
  const first = fromBase(next, phasesOf(next)[0]);
  if (next.stack.stack_id !== view?.stack.stack_id) brush.on = false;
  await show(next, (wanted && next.slices.find((row) => isSame(row, wanted))) || first.find(hasLeft) || first[0]);
  if (next.none_waits) addStatus(next.decided < next.total ? "What is left is open with others." : "Everything is decided.");
}

async function show(next, row) {
  if (brush.on) {
    const asked = { stack_id: next.stack.stack_id, ...sliceOf(row) };
    brush.canvas = { ...(await ask("canvas", asked)), key: JSON.stringify(asked) };
    if (!(brush.name in brush.canvas.brushes)) [brush.name] = Object.keys(brush.canvas.brushes);
  }
  [view, current, chooser] = [next, row, null];
  draw();
}

function draw() {
  showProblem(unsaved ?? view.warning ?? (view.pictured ? null : NO_PICTURES));
  byId("view").hidden = false;
  byId("undo").disabled = !view.last;
  byId("undo").title = view.last ? `${view.last.what}, in ${view.last.stack_id}` : "";
  byId("frame-of-phase").hidden = current.phase === "single";
  drawSummary(view);
  drawChosen();
  drawStrips(view, current, picture, (row) => choose(() => row));
  drawQueue(view, me.mode, (rank) => move(() => ({ rank })));
  drawHistory(view, (decision) => html("button", { click: once(() => undo(decision)) }, "Undo"));
}

function drawChosen() {
  drawVerdict(current);
  byId("brush").setAttribute("aria-pressed", brush.on);
  if (chooser) return drawChooser(view, once(moveThePhase), once(closeTools));
  fill("tools", brush.on && brushTools(changeBrush));
  if (isPainting()) drawEdges();
  else if (brush.on) drawCanvas(tile(view, current, 0), saveStroke);
  else fill("picture", outlinedTile(view, current, picture));
}

const move = (place) => step(() => go(place()));
const choose = (row) =>
  step(() => {
    const wanted = row();
    return show(view, view.slices.find((own) => isSame(own, wanted)) ?? current);
  });

// `after` is given what was saved, and loads what is shown next.
async function save(proposal, told, after) {
  let saved;
  try {
    saved = await send("decisions", { seen: view.seen, ...proposal }, signed({}));
  } catch (error) {
    unsaved = `NOT SAVED: ${told}. ${error.message}`;
    setStatus("Not saved.");
    // Somebody else may have come first.
    await go(here(), current).catch(() => {});
    if (editor) editor.seen = editor.stack_id === view.stack.stack_id ? view.seen : null;
    throw error;
  }
  unsaved = null;
  if (proposal.action === "comment") closeEditor();
  setStatus(`Saved: ${proposal.action === "undo" ? told : saved.decision.what}, in ${proposal.stack_id.slice(0, 7)}.`);
  await after(saved);
  if (me.mode === "slices") previewThreshold();
}

const stay = () => go(here(), current);
const onward = () => go({ rank: view.rank, undecided: true });

// A key pressed while the page loads, or with the picture out of sight, would decide on what nobody has seen.
function canDecide(seen) {
  if (waiting) {
    setStatus("Too soon: that key was ignored, since the page was still loading.");
    return false;
  }
  if (!seen) return true;
  const { top, bottom, height } = byId(seen).getBoundingClientRect();
  if (Math.min(bottom, innerHeight) - Math.max(top, 0) >= SHARE_IN_VIEW * Math.min(height, innerHeight)) return true;
  scrollTo(0, 0);
  byId(seen).scrollIntoView({ block: "nearest" });
  setStatus("That key was ignored, since the picture was out of view. Look, and press it again.");
  return false;
}

function decide(action, wholeStack, told) {
  if (!canDecide(wholeStack ? "strips" : "picture")) return;
  const proposal = { action, ...idsOf(view.stack), ...(!wholeStack && sliceOf(current)) };
  const spared = action === "accept" && view.slices.some((row) => row.review === "reject") && view.stack.review !== "reject";
  step(async () => {
    await save(proposal, `${told} ${wholeStack ? "the whole stack" : sliceName(current)}`, wholeStack || me.mode === "slices" ? onward : stay);
    if (spared) addStatus("Its slices that a person rejected stay rejected.");
  });
}

function toggleVentricle(region) {
  if (!canDecide("picture")) return;
  const has = region === "left_ventricle" ? hasLeft(current) : current.rv_voxels > 0;
  const proposal = { action: has ? "exclude" : "include", region, ...idsOf(view.stack), ...sliceOf(current) };
  step(async () => {
    await save(proposal, `Corrected ${sliceName(current)}`, stay);
    if (!has) addStatus("Check its outline, which may be the neighbour's.");
  });
}

// Strokes may follow each other faster than they are saved, and wait their turn.
function saveStroke(stroke, changes) {
  const forget = () => (brush.strokes = brush.strokes.filter((own) => own !== stroke));
  if (!changes) return forget();
  const proposal = { action: "paint", brush: stroke.brush, runs: runsOf(stroke.pixels), image_id: view.stack.image_id, ...JSON.parse(stroke.key) };
  step(() =>
    save(proposal, `A stroke in ${sliceName(proposal)}`, stay).finally(() => {
      forget();
      if (brush.on) drawEdges();
    }),
  );
}

function changeBrush(changes) {
  if (isPainting()) return;
  Object.assign(brush, changes);
  drawChosen();
}

const toggleBrush = () =>
  step(async () => {
    brush.on = !brush.on;
    await show(view, current).catch((error) => {
      brush.on = false;
      throw error;
    });
    setStatus(brush.on && !brush.canvas.image ? "INPUT can't be read, so the brush paints over the preview." : null);
  });

const openChooser = () =>
  step(async () => {
    if (current.phase === "single") return;
    const cine = await ask("frames", { stack_id: view.stack.stack_id, ...sliceOf(current) });
    brush.on = false;
    chooser = { ...cine, phase: current.phase, at: cine.frames.indexOf(frameOf(view, current.phase)) };
    drawChosen();
    setStatus("← and → go through the frames.");
  });

function moveThePhase() {
  if (byId("move").disabled || !canDecide("picture")) return;
  const { phase, frames, at } = chooser;
  setStatus("The model is segmenting that frame…");
  step(() => save({ action: "move", ...idsOf(view.stack), phase, frame: frames[at] }, `Moved ${phase} to frame ${frames[at]}`, stay));
}

function closeTools() {
  if (isPainting()) return;
  [chooser, brush.on] = [null, false];
  setStatus(null);
  drawChosen();
}

// The queue goes back to what was undone, but never forward: that would skip all that lies between.
function undo(decision) {
  if (!decision) return setStatus("You have no decision to undo.");
  if (!canDecide()) return;
  const back = ({ ranks }) => go({ rank: Math.min(view.rank, ranks[me.mode]), stack_id: decision.stack_id }, decision.slice_index === null && decision.stack_id === view.stack.stack_id ? current : decision);
  step(() => save({ action: "undo", ...idsOf(decision), undoes: decision.id }, `Undid “${decision.what}”`, back));
}

function openEditor(wholeStack) {
  if (!canDecide(wholeStack ? "strips" : "picture")) return;
  editor = { ...idsOf(view.stack), seen: view.seen, ...(!wholeStack && sliceOf(current)) };
  fill("subject", `Comment on ${wholeStack ? "the whole stack" : sliceName(current)} of ${editor.stack_id.slice(0, 7)}`);
  byId("comment").value = (wholeStack ? view.stack : current).comment ?? "";
  byId("editor").hidden = false;
  byId("actions").hidden = true;
  byId("comment").focus();
  setStatus("Enter saves, and Esc cancels. Name no patient: comments go into the tables and the report.");
}

function closeEditor() {
  editor = null;
  byId("comment").blur();
  byId("editor").hidden = true;
  byId("actions").hidden = false;
}

const previewThreshold = latestOnly(async () => {
  const asked = threshold;
  try {
    const { kept, total, coverage } = await ask("threshold", { max_risk: asked });
    const own = asked === DATA.max_risk;
    fill(
      "would",
      `At ${number(asked, own ? 3 : 2)}${own ? ", the run's own" : ""}: `,
      html("b", {}, `${number(kept)} of ${number(total)} slices`),
      ` (${percent(kept / total, 1)}), holding ${percent(coverage, 1)} of the segmented ventricle. Decided slices stay as decided.`,
    );
    fill("setting", `curate:\n  max_risk: ${own ? number(asked, 3) : asked}`);
  } catch (error) {
    fill("would", error.message);
  }
});

function setThreshold(value) {
  byId("threshold").value = threshold = value;
  previewThreshold();
}

// What others decide appears by itself. It waits while this reviewer is in the middle of something.
async function lookForNews() {
  const before = view;
  const free = () => view === before && !waiting && !chooser && !brush.strokes.length;
  const { news } = await ask("news", signed({}));
  if (!free() || JSON.stringify(news) === JSON.stringify(view.news)) return;
  const next = await load(here());
  if (!free()) return;
  if (next.seen === view.seen) return drawQueue((view = { ...next, slices: view.slices }), me.mode, (rank) => move(() => ({ rank })));
  const known = new Set(view.decisions.map(({ id }) => id));
  const fresh = next.decisions.findLast(({ id }) => !known.has(id));
  setStatus(fresh ? `${fresh.who}, just now: ${fresh.what}.` : "Somebody has just undone a decision on this stack.");
  step(() => show(next, next.slices.find((row) => isSame(row, current))));
}

function switchTo(mode) {
  step(() => {
    remember({ mode });
    return go({ undecided: true });
  });
  if (mode === "slices") setThreshold(threshold);
}

function askName(name) {
  byId("view").hidden = true;
  byId("naming").hidden = false;
  byId("name").value = name;
  byId("name").focus();
}

async function start(who) {
  remember({ who });
  await go(view ? here() : { undecided: true }, current).catch((error) => {
    remember({ who: undefined });
    askName(who);
    throw error;
  });
  byId("naming").hidden = true;
  byId("name").blur();
  fill("who", who);
  fitStrips(view);
  if (me.mode === "slices") setThreshold(threshold);
}

const isAtTheQueue = () => {
  const item = view.queue.find(({ rank }) => rank === view.rank);
  return item.stack_id === view.stack.stack_id && (me.mode === "exams" || isSame(item, current));
};

const BUTTONS = {
  accept: () => decide("accept", true, "Accepted"),
  keep: () => decide("keep", false, "Kept"),
  reject: () => decide("reject", false, "Rejected"),
  "reject-stack": () => decide("reject", true, "Rejected"),
  remark: () => openEditor(false),
  "remark-stack": () => openEditor(true),
  ventricle: () => toggleVentricle("left_ventricle"),
  brush: toggleBrush,
  "frame-of-phase": openChooser,
  undo: () => undo(view.last),
  skip: () => move(() => ({ rank: view.rank + (isAtTheQueue() ? 1 : 0), undecided: true })),
  jump: () => move(() => ({ risk: threshold })),
  reset: () => setThreshold(FIRST_THRESHOLD),
  "by-exams": () => view && switchTo("exams"),
  "by-slices": () => view && switchTo("slices"),
  who: () => askName(me.who ?? ""),
  start: () => step(() => start(byId("name").value.trim())),
};
const KEYS = {
  a: BUTTONS.accept,
  k: BUTTONS.keep,
  r: BUTTONS.reject,
  c: BUTTONS.remark,
  v: BUTTONS.ventricle,
  b: toggleBrush,
  f: openChooser,
  u: BUTTONS.undo,
  n: BUTTONS.skip,
  escape: closeTools,
  o: () => byId("outlines").click(),
  i: () => ((picture = 1 - picture), draw()),
  p: () => choose(() => inOtherPhase(view, current)),
  arrowdown: () => move(() => ({ rank: view.rank + 1 })),
  arrowup: () => move(() => ({ rank: Math.max(0, view.rank - 1) })),
  arrowleft: () => choose(() => beside(view, current, -1)),
  arrowright: () => choose(() => beside(view, current, 1)),
};
// Shift is read from the key itself: Caps Lock mustn't turn a slice into a stack.
const SHIFTED = { k: BUTTONS.accept, r: BUTTONS["reject-stack"], c: BUTTONS["remark-stack"], v: () => toggleVentricle("right_ventricle") };
const WHILE_CHOOSING = {
  arrowleft: () => showFrame(view, chooser.at - 1),
  arrowright: () => showFrame(view, chooser.at + 1),
  enter: moveThePhase,
  escape: closeTools,
  f: closeTools,
};

function actionOf(event) {
  const key = (event.ctrlKey || event.metaKey) && !event.shiftKey && event.key === "z" && !event.target.matches("input") ? "u" : shortcut(event);
  if (chooser) return WHILE_CHOOSING[key];
  const change = brush.on && brush.canvas && key && brushKey(key);
  return change ? () => changeBrush(change) : (event.shiftKey && SHIFTED[key]) || KEYS[key];
}

// The second click of a double click would land on the next slice. So would Space or Enter, if the button kept the focus.
function once(act) {
  return (event) => {
    event.currentTarget.blur();
    if (event.detail <= 1) act();
  };
}

for (const [id, act] of Object.entries(BUTTONS)) byId(id).addEventListener("click", once(act));
byId("threshold").addEventListener("input", ({ target }) => setThreshold(Number(target.value)));
// The arrow keys go back to the slices once the mouse lets go.
byId("threshold").addEventListener("pointerup", ({ target }) => target.blur());
byId("name").addEventListener("keydown", (event) => event.key === "Enter" && !event.isComposing && BUTTONS.start());
byId("comment").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing || event.repeat) return;
  const proposal = { action: "comment", ...editor, comment: event.target.value.trim() };
  step(() => editor && save(proposal, byId("subject").textContent, stay));
});
addEventListener("keydown", (event) => {
  if (editor && event.key === "Escape") {
    closeEditor();
    return setStatus(null);
  }
  // With a comment half written, its letters aren't commands, even if the field has lost the focus.
  const act = view && !byId("view").hidden && !editor && !isPainting() && actionOf(event);
  if (!act) return;
  event.preventDefault();
  // A key that is held down may run along the slices, but may decide only once.
  if (!event.repeat || (event.key.startsWith("Arrow") && !waiting)) act();
});
addEventListener("resize", () => view && fitStrips(view));
setInterval(() => view && me.who && lookForNews().catch(() => {}), 1000 * SECONDS_BETWEEN_LOOKS);

remember({});
step(async () => {
  const { name, given } = me.who ? { name: me.who, given: true } : await ask("name", { browser: me.browser });
  return given ? start(name) : askName(name);
});
