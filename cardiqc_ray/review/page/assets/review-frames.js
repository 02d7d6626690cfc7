"use strict";
// Choosing another frame for ED or ES, by looking at one slice through the heartbeat.

// While it is open: the slice's `frames` and `pictures`, the `phase` to move, and the place `at` which it stands.
let chooser = null;

function drawChooser(view, confirm, cancel) {
  const slider = html("input", { type: "range", id: "frame-slider", min: 0, max: chooser.frames.length - 1, "aria-label": "Frame", input: () => showFrame(view, slider.valueAsNumber) });
  const move = html("button", { id: "move", click: confirm });
  fill("tools", slider, move, html("button", { click: cancel }, "Cancel ", html("kbd", {}, "Esc")));
  showFrame(view, chooser.at);
}

function showFrame(view, place) {
  const count = chooser.frames.length;
  byId("frame-slider").value = chooser.at = (place + count) % count;
  const frame = chooser.frames[chooser.at];
  const taken = phasesOf(view).find((phase) => frameOf(view, phase) === frame);
  const picture = html("img", { class: "tile", src: chooser.pictures[chooser.at], alt: `Frame ${frame}` });
  fill("picture", html("figure", {}, picture, html("figcaption", {}, `Frame ${frame}`, taken && `, now ${taken}`)));
  fill("move", taken && taken !== chooser.phase ? "Swap ED and ES " : `Make it ${chooser.phase} `, html("kbd", {}, "Enter"));
  byId("move").disabled = taken === chooser.phase;
}
