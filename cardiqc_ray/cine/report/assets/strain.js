"use strict";
// A cine stack's strain: the tracked points on the playing slices, the two curves, and the segments' peaks.

// The rings of tracked points, from the inside. Each name is also a CSS class.
const TRACKED_RINGS = ["endocardium", "mid-wall", "epicardium"];
/** @type {{ column: SegmentPeak, button: string, title: string, unit: string, darkest: number, digits: number }[]} */
const SEGMENT_PEAKS = [
  { column: "circumferential_percent", button: "Circumferential", title: "Peak circumferential strain", unit: "%", darkest: -35, digits: 0 },
  { column: "radial_percent", button: "Radial", title: "Peak radial strain", unit: "%", darkest: 120, digits: 0 },
  { column: "time_to_peak_ms", button: "Time to peak", title: "Time from ED to peak shortening", unit: "ms", darkest: 700, digits: 0 },
];
// The reader's choices, which hold from one stack to the next.
const strainChoices = { peak: SEGMENT_PEAKS[0], points: true };

/**
 * Return ticks that span a curve and a `usual` value, so that a weak heart's curve looks shallow.
 * @param {number[]} curve
 * @param {number} usual
 */
function strainTicks(curve, usual) {
  const [low, high] = [Math.min(usual, ...curve), Math.max(usual, ...curve)];
  const step = 5 * Math.ceil((high - low) / 30);
  // A curve may overshoot the last tick by a tenth of a step, so that a trace of noise around zero adds no tick.
  const [first, last] = [Math.floor(low / step + 0.1), Math.ceil(high / step - 0.1)];
  return Array.from({ length: last - first + 1 }, (_, index) => (first + index) * step);
}

/** @param {CineView} view */
function drawStrainCurves(view) {
  /** @type {(column: "gcs_percent" | "grs_percent", name: string, usual: number, meaning: string) => Child} */
  const chart = (column, name, usual, meaning) => {
    const curve = view.strain.flatMap((point) => point[column] ?? []);
    if (!curve.length) return null;
    const caption = html("figcaption", {}, html("b", {}, `${name} ${number(view.stack[column], 1)}%`), ` at its peak. ${meaning}`);
    return html("figure", {}, frameChart(view, `${name} (%)`, strainTicks(curve, usual), { trace: curve }, Boolean(view.outlines?.animation)), caption);
  };
  fill(
    "strain-curves",
    chart("gcs_percent", "GCS", -20, "Global circumferential strain is the change in the mid-wall's length since ED."),
    chart("grs_percent", "GRS", 40, "Global radial strain is the change in the wall's thickness since ED."),
  );
}

/**
 * Draw the bullseye of the chosen peak, with a button for each peak that any segment has.
 * @param {CineView} view
 */
function drawSegmentPeaks({ segments }) {
  const known = SEGMENT_PEAKS.filter(({ column }) => segments.some((segment) => segment[column] !== null));
  if (!known.length) return fill("peaks");
  const figure = html("div");
  const buttons = known.map((peak) => html("button", { click: () => show((strainChoices.peak = peak)) }, peak.button));
  /** @param {(typeof known)[number]} peak */
  function show(peak) {
    buttons.forEach((button, index) => configure(button, { "aria-pressed": known[index] === peak }));
    figure.replaceChildren(bullseye(segments, peak.column, peak));
  }
  show(known.includes(strainChoices.peak) ? strainChoices.peak : known[0]);
  fill("peaks", html("div", { class: "controls screen" }, buttons), figure);
}

/**
 * Make the figure of one tracked slice, and have the player move it.
 * @param {CineView} view
 * @param {TrackedCine} animation
 * @param {number} column
 */
function trackedSlice(view, { sheet, view: side, slices, points }, column) {
  const index = slices[column];
  const image = svg("image", { href: sheet, x: -side * column, width: side * slices.length, height: side * points.length });
  const rings = TRACKED_RINGS.map((name) => svg("path", { class: name }));
  const caption = html("figcaption");
  player.displays.push((frame) => {
    configure(image, { y: -side * frame });
    // A line of no length is drawn as a dot.
    const dots = points[frame][column].map((ring) => ring.map((value, place) => (place % 2 ? `${value}h0` : `M${value} `)).join(""));
    rings.forEach((ring, place) => configure(ring, { d: dots[place] }));
    const recorded = recordedFrame(view, index, frame);
    caption.textContent = `Slice ${index}${recorded === frame ? "" : `, frame ${recorded}`}`;
  });
  // The margin hides what smoothing draws in from the neighbouring tiles.
  const attributes = { class: "tile", viewBox: `4 4 ${side - 8} ${side - 8}`, role: "img", "aria-label": `Slice ${index} with its tracked points` };
  return html("figure", {}, svg("svg", attributes, image, rings), caption);
}

/**
 * @param {CineView} view
 * @param {(frame: number) => void} show Moves the player to a frame.
 */
function drawTrackedCine(view, show) {
  const animation = view.outlines?.animation;
  if (!animation) return fill("tracked");
  const caption = html("span", { class: "moment muted" });
  player.displays.push((frame) => {
    const time = view.strain[frame].time_ms;
    caption.textContent = `Frame ${frame}${time === null ? "" : ` · ${number(time)} ms`}`;
  });
  const checkbox = html("input", { type: "checkbox", id: "points", checked: strainChoices.points || null });
  checkbox.addEventListener("change", () => (strainChoices.points = checkbox.checked));
  const keys = TRACKED_RINGS.map((name) => html("span", {}, html("span", { class: `key ${name}` }), name));
  fill(
    "tracked",
    html("div", { class: "pair" }, animation.slices.map((_, column) => trackedSlice(view, animation, column))),
    playerControls(animation.points.length, show, caption),
    html("div", { class: "legend" }, html("label", {}, checkbox, " Tracked points"), keys),
  );
}

/**
 * Draw the curves and the bullseye, or hide the section if the stack has no strain. player.js draws the playing slices.
 * @param {CineView} view
 */
function drawStrain(view) {
  byId("strain").hidden = !view.strain.length;
  drawStrainCurves(view);
  drawSegmentPeaks(view);
}
