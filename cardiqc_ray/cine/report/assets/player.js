"use strict";
// A player that shows the chosen slice through the heartbeat, with its contours, beside the volume curves.

const player = { frame: 0, playing: !matchMedia("(prefers-reduced-motion: reduce)").matches, timer: 0 };

/**
 * Start the player, if every frame of the stack was segmented.
 * @param {CineView} view
 * @param {SlicePlace} slice
 */
function drawPlayer(view, { slice_index: index }) {
  clearInterval(player.timer);
  const { curves, outlines } = view;
  if (!outlines?.frames?.length) return fill("player");
  const { frames, phases } = outlines;
  const [firstMs, lastMs] = [curves[0].time_ms, curves[curves.length - 1].time_ms];
  const isTimed = firstMs !== null && lastMs !== null;
  const picture = html("div");
  const slider = html("input", { type: "range", min: 0, max: frames.length - 1, "aria-label": "Frame" });
  const button = html("button", { id: "play" });
  const caption = html("span", { id: "frame", class: "muted" });

  /** @param {number} wanted */
  function showFrame(wanted) {
    const frame = wanted % frames.length;
    const { time_ms: time, lv_ml: volume } = curves[frame];
    const label = `Slice ${index}, frame ${frame}`;
    player.frame = slider.valueAsNumber = frame;
    // In the sheet, the frames' rows follow the two rows of each phase.
    picture.replaceChildren(sheetTile(view, 2 * phases.length + frame, index, frames[frame][index], label));
    button.textContent = player.playing ? "Pause" : "Play";
    caption.textContent = withoutBlanks([label, isTimed && `${number(time)} ms`, volume !== null && `${number(volume)} mL`]).join(" · ");
    document.getElementById("cursor")?.setAttribute("transform", `translate(${frameX(frame, frames.length)})`);
  }

  slider.addEventListener("input", () => {
    player.playing = false;
    showFrame(slider.valueAsNumber);
  });
  button.addEventListener("click", () => {
    player.playing = !player.playing;
    showFrame(player.frame);
  });
  fill("player", html("div", { class: "pair single" }, picture), html("div", { class: "controls screen" }, button, caption, slider));
  showFrame(player.frame);
  const msPerFrame = isTimed ? (lastMs - firstMs) / (frames.length - 1) : 1000 / frames.length;
  player.timer = setInterval(() => player.playing && showFrame(player.frame + 1), msPerFrame);
}
