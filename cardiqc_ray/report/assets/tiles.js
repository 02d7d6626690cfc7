"use strict";
// A stack's pictures, for a run of either kind.
// A `view` has the stack's row, its slices' rows, its decisions, its outlines, and `sheet`, the address of its pictures.

const MOST_ACROSS = 14;
const NO_PICTURES = "This stack's pictures are missing from the run's folder previews/.";

const phasesOf = (view) => [...new Set(view.slices.map((row) => row.phase))];
const sliceName = (row) => `${row.phase === "single" ? "" : `${row.phase} `}slice ${row.slice_index}`;

function fromBase(view, phase) {
  const rows = view.slices.filter((row) => row.phase === phase);
  return view.outlines?.base_first === false ? rows.reverse() : rows;
}

function beside(view, row, step) {
  const rows = fromBase(view, row.phase);
  return rows[rows.indexOf(row) + step] ?? row;
}

const inOtherPhase = (view, row) =>
  view.slices.find((other) => other.slice_index === row.slice_index && other.phase !== row.phase) ?? row;

async function hasPictures(view) {
  const loaded = new Promise((resolve) => html("img", { load: () => resolve(true), error: () => resolve(false), src: view.sheet }));
  return view.outlines !== null && loaded;
}

// Each phase has two rows of tiles, and the second is drawn with its outlines.
function tile(view, row, second) {
  const label = `${sliceName(row)}, ${DATA.tiles[second]}`;
  if (!view.outlines) return svg("svg", { class: "tile", role: "img", "aria-label": label });
  const { phases, paths } = view.outlines;
  return sheetTile(view, 2 * phases.indexOf(row.phase) + second, row.slice_index, second > 0 && paths[row.phase][row.slice_index], label);
}

function sheetTile(view, down, across, drawn, label) {
  const { view: side, phases, paths, frames = [] } = view.outlines;
  const image = svg("image", {
    href: view.outlines.sheet ?? view.sheet,
    x: -side * across,
    y: -side * down,
    width: side * paths[phases[0]].length,
    height: side * (2 * phases.length + frames.length),
  });
  // Outlines were traced through the centres of pixels.
  const outlines = drawn && DATA.outlines.map((name) => name in drawn && svg("path", { class: name, d: drawn[name], transform: "translate(.5 .5)" }));
  // The margin hides what smoothing draws in from the neighbouring tiles.
  const viewBox = `2 2 ${side - 4} ${side - 4}`;
  return svg("svg", { class: "tile", viewBox, role: "img", "aria-label": label }, image, outlines);
}

function strip(cards) {
  const element = html("div", { class: "strip" }, cards);
  element.style.setProperty("--across", Math.ceil(cards.length / Math.ceil(cards.length / MOST_ACROSS)));
  return element;
}

function identity(stack) {
  const facts = [
    stack.group && `Group ${stack.group}`,
    stack.vendor,
    stack.field_strength_t && `${number(stack.field_strength_t, 1)} T`,
    `${stack.n_slices} slices${stack.slice_spacing_mm ? `, ${number(stack.slice_spacing_mm, 1)} mm apart` : ""}`,
    `${stack.n_frames} ${stack.n_frames === 1 ? "frame" : "frames"}`,
  ];
  return html("p", {}, html("b", {}, stack.stack_id), html("span", { class: "muted" }, ` · patient ${stack.subject_id} · ${present(facts).join(" · ")}`));
}

const flagsOf = (stack) =>
  stack.flags.map((name) => html("p", {}, "⚑ ", html("code", {}, name), " ", html("span", { class: "muted" }, DATA.flags[name])));

// The key's name, unless it belongs to the browser or to a field that is being used.
function shortcut(event) {
  const taken = event.target.matches("input[type=text]") || (event.target.matches("input[type=range]") && event.key.startsWith("Arrow"));
  return taken || event.ctrlKey || event.metaKey || event.altKey ? null : event.key.toLowerCase();
}
