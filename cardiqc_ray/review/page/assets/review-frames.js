"use strict";
// The tool for choosing another frame for ED or ES, by looking at one slice through the heartbeat.

/**
 * The tool's state while it is open. `phase` is the one to move, and `index` says which of the frames is shown.
 * @type {(Frames & { phase: string, sliceIndex: number, index: number }) | null}
 */
let frameChooser = null;

/**
 * @param {ReviewView} view
 * @param {(event: MouseEvent) => void} confirm
 * @param {(event: MouseEvent) => void} cancel
 */
function drawFrameChooser(view, confirm, cancel) {
  const { frames, index } = required(frameChooser);
  const slider = html("input", { type: "range", id: "frame-slider", min: 0, max: frames.length - 1, "aria-label": "Frame" });
  slider.addEventListener("input", () => showFrame(view, slider.valueAsNumber));
  fill("tools", slider, html("button", { id: "move", click: confirm }), html("button", { click: cancel }, "Cancel ", html("kbd", {}, "Esc")));
  showFrame(view, index);
}

/**
 * Show the frame at `index`, going round at either end of the heartbeat.
 * @param {ReviewView} view
 * @param {number} index
 */
function showFrame(view, index) {
  const chooser = required(frameChooser);
  chooser.index = (index + chooser.frames.length) % chooser.frames.length;
  inputById("frame-slider").valueAsNumber = chooser.index;
  const frame = chooser.frames[chooser.index];
  const phaseHere = phasesOf(view).find((phase) => frameOfPhase(view, phase) === frame);
  const recorded = recordedFrame(view, chooser.sliceIndex, frame);
  const name = recorded === frame ? `Frame ${frame}` : `Frame ${recorded} of this slice (${frame} of the stack)`;
  const picture = html("img", { class: "tile", src: chooser.pictures[chooser.index], alt: name });
  fill("picture", html("figure", {}, picture, html("figcaption", {}, name, phaseHere && `, now ${phaseHere}`)));
  fill("move", phaseHere && phaseHere !== chooser.phase ? "Swap ED and ES " : `Make it ${chooser.phase} `, html("kbd", {}, "Enter"));
  buttonById("move").disabled = phaseHere === chooser.phase;
}
