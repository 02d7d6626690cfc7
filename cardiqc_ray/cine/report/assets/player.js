"use strict";
// Plays a stack through the heartbeat. One clock moves the chosen slice, the tracked points and the charts' cursors.

const player = {
  frame: 0,
  playing: !matchMedia("(prefers-reduced-motion: reduce)").matches,
  timer: 0,
  /** @type {((frame: number) => void)[]} */
  displays: [],
};

/** @param {CineView} view */
const hasAllFrames = (view) => Boolean(view.outlines?.frames?.length);

/**
 * Make the buttons and the slider of one display. All displays' controls move the same clock.
 * @param {number} frameCount
 * @param {(frame: number) => void} show
 * @param {HTMLElement} caption
 */
function playerControls(frameCount, show, caption) {
  /** @type {(frame: number, playing?: boolean) => void} */
  const goTo = (frame, playing = false) => {
    player.playing = playing;
    show(frame);
  };
  const play = html("button", { class: "play", click: () => goTo(player.frame, !player.playing) });
  const slider = html("input", { type: "range", min: 0, max: frameCount - 1, "aria-label": "Frame" });
  slider.addEventListener("input", () => goTo(slider.valueAsNumber));
  player.displays.push((frame) => {
    const title = player.playing ? "Pause" : "Play";
    if (play.textContent !== title) play.textContent = title;
    slider.valueAsNumber = frame;
  });
  return html(
    "div",
    { class: "controls screen" },
    play,
    html("button", { "aria-label": "Previous frame", click: () => goTo(player.frame - 1) }, "‹"),
    html("button", { "aria-label": "Next frame", click: () => goTo(player.frame + 1) }, "›"),
    caption,
    slider,
  );
}

/**
 * Show the chosen slice with its contours, if every frame of the stack was segmented.
 * @param {CineView} view
 * @param {SlicePlace} slice
 * @param {(frame: number) => void} show
 */
function drawSegmentedCine(view, { slice_index: index }, show) {
  if (!hasAllFrames(view)) return fill("player");
  const { frames = [], phases } = required(view.outlines);
  const picture = html("div");
  const caption = html("span", { id: "frame", class: "moment muted" });
  player.displays.push((frame) => {
    const { time_ms: time, lv_ml: volume } = view.curves[frame];
    const recorded = recordedFrame(view, index, frame);
    const label = `Slice ${index}, frame ${recorded}${recorded === frame ? "" : ` (the stack's ${frame})`}`;
    // In the sheet, the frames' rows follow the two rows of each phase.
    picture.replaceChildren(sheetTile(view, 2 * phases.length + frame, index, frames[frame][index], label));
    caption.textContent = withoutBlanks([label, time !== null && `${number(time)} ms`, volume !== null && `${number(volume)} mL`]).join(" · ");
  });
  fill("player", html("div", { class: "pair single" }, picture), playerControls(frames.length, show, caption));
}

/**
 * Draw whichever playing pictures the stack has, and start the clock.
 * @param {CineView} view
 * @param {SlicePlace} slice
 */
function drawPlayer(view, slice) {
  clearInterval(player.timer);
  const times = (view.curves.length ? view.curves : view.strain).map((point) => point.time_ms);
  /** @param {number} frame */
  function show(frame) {
    player.frame = (frame + times.length) % times.length;
    for (const display of player.displays) display(player.frame);
    for (const cursor of document.querySelectorAll(".cursor")) configure(cursor, { transform: `translate(${frameX(player.frame, times.length)})` });
  }
  player.displays = [];
  drawSegmentedCine(view, slice, show);
  drawTrackedCine(view, show);
  if (!player.displays.length) return;
  show(player.frame);
  const [firstMs, lastMs] = [times[0], times[times.length - 1]];
  const msPerFrame = firstMs !== null && lastMs !== null ? (lastMs - firstMs) / (times.length - 1) : 1000 / times.length;
  player.timer = setInterval(() => player.playing && show(player.frame + 1), msPerFrame);
}
