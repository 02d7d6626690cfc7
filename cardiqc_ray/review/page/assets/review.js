"use strict";
// The review page's state, and what a reviewer can do. review-keys.js connects these to the buttons and keys.
// The page shows only what the server has confirmed, so a verdict on the screen is a verdict on disk.

/** @typedef {ReviewData} PageData */
/** @typedef {ReviewView} PageView */

// How much of a picture must be in the window for a key to decide on it.
const MIN_VISIBLE_SHARE = 0.8;
// A run that another gate judged has no threshold on risk.
const FIRST_THRESHOLD = DATA.max_risk ?? 0.5;

/**
 * Each tab is one reviewer, until the server is started again with another token.
 * @type {Reviewer}
 */
const reviewer = JSON.parse(sessionStorage.getItem(TOKEN) ?? "null") ?? { browser: crypto.getRandomValues(new Uint32Array(2)).join("-"), mode: "exams" };
/** @param {Partial<Reviewer>} changes */
const storeReviewer = (changes) => sessionStorage.setItem(TOKEN, JSON.stringify(Object.assign(reviewer, changes)));
const signature = () => ({ who: reviewer.who, browser: reviewer.browser });

/**
 * The stack that is shown. It is undefined until the first has loaded, and until then its controls are hidden.
 * @type {ReviewView}
 */
let view;
/**
 * The slice that is shown large. Choosing another leaves the place in the queue, `view.rank`, where it is.
 * @type {SliceInReview}
 */
let chosenSlice;
// Which of each slice's two pictures is shown: 0 or 1.
let shownPicture = 1;
let threshold = FIRST_THRESHOLD;
/**
 * While a comment is being written, the stack or slice that it is about.
 * @type {Omit<Proposal, "action"> | null}
 */
let commentTarget = null;
/**
 * The message of a failed save, which stays on the screen until another save succeeds.
 * @type {string | null}
 */
let saveFailure = null;
let pendingTasks = 0;
/** @type {Promise<unknown>} */
let lastTask = Promise.resolve();

/** @param {string | null} text */
const setStatus = (text) => fill("status", text);
/** @param {string} text */
const addStatus = (text) => byId("status").append(` ${text}`);
/** @param {StackRow | ShownDecision} row */
const stackIds = ({ stack_id, image_id }) => ({ stack_id, image_id });
/** @param {SlicePlace} slice */
const slicePlace = ({ phase, slice_index }) => ({ phase, slice_index });
const currentPlace = () => ({ rank: view.rank, stack_id: view.stack.stack_id });
/** @param {ReviewView} view */
const currentQueueItem = (view) => required(view.queue.find(({ rank }) => rank === view.rank));

/**
 * Run a task after all earlier ones. Keys thus act in the order in which they were pressed, each on the state that the
 * one before left.
 * @param {() => unknown} task
 */
function enqueue(task) {
  pendingTasks += 1;
  document.body.classList.add("busy");
  lastTask = lastTask
    .then(task)
    .catch((error) => showProblem(saveFailure ?? messageOf(error)))
    .finally(() => document.body.classList.toggle("busy", --pendingTasks > 0));
}

/**
 * @param {Place} place
 * @returns {Promise<ReviewView>}
 */
async function loadView(place) {
  const reply = await get("view", { mode: reviewer.mode, ...place, ...signature() });
  const loaded = { ...reply, sheet: serverAddress("sheet", { stack_id: reply.stack.stack_id }) };
  return { ...loaded, pictured: await hasPictures(loaded) };
}

/**
 * Load and show a place of the queue. The slice that is shown large is `wantedSlice`, or else the queue's slice, or
 * else the one that the doubt names, or else the first that has a ventricle, since most goes wrong at the base.
 * @param {Place} place
 * @param {SlicePlace | ShownDecision} [wantedSlice]
 */
async function goTo(place, wantedSlice) {
  const next = await loadView(place);
  const item = currentQueueItem(next);
  const queuedSlice = "risk" in item && item.stack_id === next.stack.stack_id ? item : null;
  const wanted = wantedSlice?.phase && wantedSlice.slice_index !== null ? wantedSlice : queuedSlice;
  const firstPhase = slicesFromBase(next, phasesOf(next)[0]);
  const doubted = !next.stack.trusted && firstPhase.find((slice) => slice.slice_index === next.stack.doubt_slice);
  if (next.stack.stack_id !== view?.stack.stack_id) brush.on = false;
  await show(next, (wanted && next.slices.find((slice) => isSameSlice(slice, wanted))) || doubted || firstPhase.find(hasLeftVentricle) || firstPhase[0]);
  if (next.none_waits) addStatus(next.decided < next.total ? "What is left is open with others." : "Everything is decided.");
}

const reloadStack = () => goTo(currentPlace(), chosenSlice);
const goToNextUndecided = () => goTo({ rank: view.rank, undecided: true });

/**
 * Make a view and one of its slices the current ones, and draw them.
 * @param {ReviewView} next
 * @param {SliceInReview} slice
 */
async function show(next, slice) {
  if (brush.on) {
    const sliceId = { stack_id: next.stack.stack_id, ...slicePlace(slice) };
    brush.canvas = { ...(await get("canvas", sliceId)), slice: sliceId };
    if (!(brush.name in brush.canvas.brushes)) [brush.name] = Object.keys(brush.canvas.brushes);
  }
  view = next;
  chosenSlice = slice;
  frameChooser = null;
  drawPage();
}

function drawPage() {
  showProblem(saveFailure ?? view.warning ?? (view.pictured ? null : NO_PICTURES));
  byId("view").hidden = false;
  buttonById("undo").disabled = !view.last;
  byId("undo").title = view.last ? `${view.last.what}, in ${view.last.stack_id}` : "";
  byId("frame-of-phase").hidden = chosenSlice.phase === "single";
  drawSummary(view);
  drawChosenSlice();
  drawStrips(view, chosenSlice, shownPicture, (slice) => chooseSlice(() => slice));
  drawQueue(view, reviewer.mode, goToRank);
  drawHistory(view, (decision) => html("button", { click: onSingleClick(() => undo(decision)) }, "Undo"));
}

function drawChosenSlice() {
  drawVerdict(view, chosenSlice);
  configure(byId("brush"), { "aria-pressed": brush.on });
  if (frameChooser) return drawFrameChooser(view, onSingleClick(movePhase), onSingleClick(closeTools));
  fill("tools", brush.on && brushButtons(changeBrush));
  if (isPainting()) drawEdges();
  else if (brush.on) drawCanvas(sliceTile(view, chosenSlice, 0), saveStroke);
  else fill("picture", sliceTile(view, chosenSlice, shownPicture, true));
}

/**
 * Make a button's listener that acts only once. Otherwise the second click of a double click would land on the next
 * slice, and so would Space or Enter while the button kept the focus.
 * @param {() => unknown} action
 * @returns {(event: MouseEvent) => void}
 */
function onSingleClick(action) {
  return (event) => {
    if (event.currentTarget instanceof HTMLElement) event.currentTarget.blur();
    if (event.detail <= 1) action();
  };
}

/** @param {number} rank */
const goToRank = (rank) => enqueue(() => goTo({ rank }));

/**
 * Show another slice large. `findSlice` is called only once the earlier tasks are done.
 * @param {() => SlicePlace} findSlice
 */
function chooseSlice(findSlice) {
  enqueue(() => {
    const wanted = findSlice();
    return show(view, view.slices.find((slice) => isSameSlice(slice, wanted)) ?? chosenSlice);
  });
}

/** Go to the next undecided item. If the reviewer has left the queue's item, that item may be the next. */
function skip() {
  enqueue(() => {
    const item = currentQueueItem(view);
    const isShown = item.stack_id === view.stack.stack_id && (!("risk" in item) || isSameSlice(item, chosenSlice));
    return goTo({ rank: view.rank + (isShown ? 1 : 0), undecided: true });
  });
}

/**
 * Send a decision to the server.
 * @param {Proposal} proposal
 * @param {string} description What the decision does, for the messages.
 * @param {(saved: Saved) => Promise<void>} showNext
 */
async function save(proposal, description, showNext) {
  let saved;
  try {
    saved = await post("decisions", { seen: view.seen, ...proposal }, signature());
  } catch (error) {
    saveFailure = `NOT SAVED: ${description}. ${messageOf(error)}`;
    setStatus("Not saved.");
    // Somebody else may have come first.
    await reloadStack().catch(() => {});
    if (commentTarget) commentTarget.seen = commentTarget.stack_id === view.stack.stack_id ? view.seen : null;
    throw error;
  }
  saveFailure = null;
  if (proposal.action === "comment") closeCommentEditor();
  setStatus(`Saved: ${proposal.action === "undo" ? description : saved.decision.what}, in ${shortId(proposal.stack_id)}.`);
  await showNext(saved);
  if (reviewer.mode === "slices") previewThreshold();
}

/**
 * Tell whether a key may decide now, and if not say why. A key that is pressed while the page loads, or with the
 * picture out of sight, would decide on what nobody has seen.
 * @param {"strips" | "picture"} [pictureId] The element that must be in the window.
 */
function canDecide(pictureId) {
  if (pendingTasks) {
    setStatus("Too soon: that key was ignored, since the page was still loading.");
    return false;
  }
  if (!pictureId) return true;
  const { top, bottom, height } = byId(pictureId).getBoundingClientRect();
  if (Math.min(bottom, innerHeight) - Math.max(top, 0) >= MIN_VISIBLE_SHARE * Math.min(height, innerHeight)) return true;
  scrollTo(0, 0);
  byId(pictureId).scrollIntoView({ block: "nearest" });
  setStatus("That key was ignored, since the picture was out of view. Look, and press it again.");
  return false;
}

/**
 * @param {"accept" | "keep" | "reject"} action
 * @param {"stack" | "slice"} scope
 */
function giveVerdict(action, scope) {
  const wholeStack = scope === "stack";
  if (!canDecide(wholeStack ? "strips" : "picture")) return;
  const proposal = { action, ...stackIds(view.stack), ...(!wholeStack && slicePlace(chosenSlice)) };
  const verb = { accept: "Accepted", keep: "Kept", reject: "Rejected" }[action];
  const leavesRejections = action === "accept" && view.slices.some((slice) => slice.review === "reject") && view.stack.review !== "reject";
  enqueue(async () => {
    const showNext = wholeStack || reviewer.mode === "slices" ? goToNextUndecided : reloadStack;
    await save(proposal, `${verb} ${wholeStack ? "the whole stack" : sliceName(chosenSlice)}`, showNext);
    if (leavesRejections) addStatus("Its slices that a person rejected stay rejected.");
  });
}

/**
 * Take the chosen slice out of a ventricle, or add it.
 * @param {Ventricle} region
 */
function toggleVentricle(region) {
  if (!canDecide("picture")) return;
  const isInside = region === "left_ventricle" ? hasLeftVentricle(chosenSlice) : Boolean(chosenSlice.rv_voxels);
  /** @type {Proposal} */
  const proposal = { action: isInside ? "exclude" : "include", region, ...stackIds(view.stack), ...slicePlace(chosenSlice) };
  enqueue(async () => {
    await save(proposal, `Corrected ${sliceName(chosenSlice)}`, reloadStack);
    if (!isInside) addStatus("Check its outline, which may be the neighbour's.");
  });
}

/**
 * Strokes may follow each other faster than they are saved, so each waits its turn.
 * @param {Stroke} stroke
 * @param {boolean} changesLabels
 */
function saveStroke(stroke, changesLabels) {
  const forget = () => {
    brush.strokes = brush.strokes.filter((other) => other !== stroke);
  };
  if (!changesLabels) return forget();
  /** @type {Proposal} */
  const proposal = { action: "paint", brush: stroke.brush, runs: pixelRuns(stroke.pixels), image_id: view.stack.image_id, ...stroke.slice };
  enqueue(() =>
    save(proposal, `A stroke in ${sliceName(stroke.slice)}`, reloadStack).finally(() => {
      forget();
      if (brush.on) drawEdges();
    }),
  );
}

/** @param {Partial<BrushOptions>} changes */
function changeBrush(changes) {
  if (isPainting()) return;
  Object.assign(brush, changes);
  drawChosenSlice();
}

function toggleBrush() {
  enqueue(async () => {
    brush.on = !brush.on;
    await show(view, chosenSlice).catch((error) => {
      brush.on = false;
      throw error;
    });
    setStatus(brush.on && !loadedCanvas().image ? "INPUT can't be read, so the brush paints over the preview." : null);
  });
}

function openFrameChooser() {
  enqueue(async () => {
    if (chosenSlice.phase === "single") return;
    const cine = await get("frames", { stack_id: view.stack.stack_id, ...slicePlace(chosenSlice) });
    const { phase } = chosenSlice;
    brush.on = false;
    frameChooser = { ...cine, phase, sliceIndex: chosenSlice.slice_index, index: cine.frames.findIndex((frame) => frame === frameOfPhase(view, phase)) };
    drawChosenSlice();
    setStatus("← and → go through the frames.");
  });
}

/** Move ED or ES to the frame that the chooser shows. */
function movePhase() {
  if (buttonById("move").disabled || !canDecide("picture")) return;
  const { phase, frames, index } = required(frameChooser);
  const frame = frames[index];
  setStatus("The model is segmenting that frame…");
  enqueue(() => save({ action: "move", ...stackIds(view.stack), phase, frame }, `Moved ${phase} to frame ${frame}`, reloadStack));
}

function closeTools() {
  if (isPainting()) return;
  frameChooser = null;
  brush.on = false;
  setStatus(null);
  drawChosenSlice();
}

/**
 * Withdraw a decision, and show what it was about. The queue goes back to that item, but never forward, which would
 * skip all that lies between.
 * @param {ShownDecision | null} decision
 */
function undo(decision) {
  if (!decision) return setStatus("You have no decision to undo.");
  if (!canDecide()) return;
  /** @param {Saved} saved */
  const goBack = ({ ranks }) => {
    const keepsSlice = decision.slice_index === null && decision.stack_id === view.stack.stack_id;
    return goTo({ rank: Math.min(view.rank, ranks[reviewer.mode]), stack_id: decision.stack_id }, keepsSlice ? chosenSlice : decision);
  };
  enqueue(() => save({ action: "undo", ...stackIds(decision), undoes: decision.id }, `Undid “${decision.what}”`, goBack));
}

/** @param {"stack" | "slice"} scope */
function openCommentEditor(scope) {
  const wholeStack = scope === "stack";
  if (!canDecide(wholeStack ? "strips" : "picture")) return;
  commentTarget = { ...stackIds(view.stack), seen: view.seen, ...(!wholeStack && slicePlace(chosenSlice)) };
  fill("subject", `Comment on ${wholeStack ? "the whole stack" : sliceName(chosenSlice)} of ${shortId(commentTarget.stack_id)}`);
  inputById("comment").value = (wholeStack ? view.stack : chosenSlice).comment ?? "";
  byId("editor").hidden = false;
  byId("actions").hidden = true;
  byId("comment").focus();
  setStatus("Enter saves, and Esc cancels. Name no patient: comments go into the tables and the report.");
}

function saveComment() {
  if (!commentTarget) return;
  /** @type {Proposal} */
  const proposal = { action: "comment", ...commentTarget, comment: inputById("comment").value.trim() };
  // A second Enter finds the editor closed by the first, and saves nothing.
  enqueue(() => commentTarget && save(proposal, byId("subject").textContent, reloadStack));
}

function closeCommentEditor() {
  commentTarget = null;
  byId("comment").blur();
  byId("editor").hidden = true;
  byId("actions").hidden = false;
}

/** Show what the slider's threshold would keep. It changes nothing in the run. */
const previewThreshold = latestOnly(async () => {
  const asked = threshold;
  try {
    const { kept, total, coverage } = await get("threshold", { max_risk: asked });
    const isUnchanged = asked === DATA.max_risk;
    fill(
      "would",
      `At ${number(asked, isUnchanged ? 3 : 2)}${isUnchanged ? ", the run's own" : ""}: `,
      html("b", {}, `${number(kept)} of ${number(total)} slices`),
      ` (${percent(kept / total, 1)}), holding ${percent(coverage, 1)} of the segmented ventricle. Decided slices stay as decided.`,
    );
    fill("setting", `curate:\n  max_risk: ${isUnchanged ? number(asked, 3) : asked}`);
  } catch (error) {
    fill("would", messageOf(error));
  }
});

/** @param {number} value */
function setThreshold(value) {
  threshold = value;
  inputById("threshold").value = String(value);
  previewThreshold();
}

/** Show what other reviewers have decided meanwhile, unless this reviewer is in the middle of something. */
async function lookForNews() {
  const viewBefore = view;
  const isIdle = () => view === viewBefore && !pendingTasks && !frameChooser && !brush.strokes.length;
  const { news } = await get("news", signature());
  if (!isIdle() || JSON.stringify(news) === JSON.stringify(view.news)) return;
  const next = await loadView(currentPlace());
  if (!isIdle()) return;
  if (next.seen === view.seen) {
    // The stack is unchanged. Its slices are kept, since `chosenSlice` is one of them.
    view = { ...next, slices: view.slices };
    return drawQueue(view, reviewer.mode, goToRank);
  }
  const knownIds = new Set(view.decisions.map(({ id }) => id));
  const newest = next.decisions.findLast(({ id }) => !knownIds.has(id));
  setStatus(newest ? `${newest.who}, just now: ${newest.what}.` : "Somebody has just undone a decision on this stack.");
  enqueue(() => show(next, required(next.slices.find((slice) => isSameSlice(slice, chosenSlice)))));
}

/** @param {Mode} mode */
function switchMode(mode) {
  enqueue(() => {
    storeReviewer({ mode });
    return goTo({ undecided: true });
  });
  if (mode === "slices") setThreshold(threshold);
}

/** @param {string} suggestion */
function askForName(suggestion) {
  byId("view").hidden = true;
  byId("naming").hidden = false;
  inputById("name").value = suggestion;
  byId("name").focus();
}

/**
 * Start or go on under a name. If the server refuses the name, the page asks again.
 * @param {string} who
 */
async function startReview(who) {
  storeReviewer({ who });
  await goTo(view ? currentPlace() : { undecided: true }, chosenSlice).catch((error) => {
    storeReviewer({ who: undefined });
    askForName(who);
    throw error;
  });
  byId("naming").hidden = true;
  byId("name").blur();
  fill("who", who);
  fitStrips(view);
  if (reviewer.mode === "slices") setThreshold(threshold);
}
