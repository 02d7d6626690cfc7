"use strict";
// The brush. It works on a slice's own pixels, and each stroke is one decision.

const RADII = [0.5, 1, 1.5, 2.5, 4, 6, 10, 16];
// `canvas` is the slice as the server gave it. `strokes` are those that it hasn't confirmed yet.
const brush = { on: false, name: null, size: 3, whole: false, canvas: null, strokes: [] };

// The edges between a region's pixels and the others, as path data.
function pixelEdges(labels, [rows, columns], values) {
  const wanted = new Uint8Array(256);
  for (const value of values) wanted[value] = 1;
  const inside = (x, y) => x >= 0 && y >= 0 && x < columns && y < rows && wanted[labels[y * columns + x]] === 1;
  let path = "";
  for (let y = 0; y <= rows; y++) {
    for (let x = 0; x <= columns; x++) {
      if (inside(x, y) !== inside(x, y - 1)) path += `M${x} ${y}h1`;
      if (inside(x, y) !== inside(x - 1, y)) path += `M${x} ${y}v1`;
    }
  }
  return path;
}

// With the strokes so far, or only those before the stroke `until`.
function labelsNow(until = null) {
  const { canvas, strokes } = brush;
  const labels = Uint8Array.from(atob(canvas.labels), (letter) => letter.charCodeAt(0));
  for (const stroke of strokes) {
    if (stroke === until) break;
    const { value, spares } = canvas.brushes[stroke.brush];
    if (stroke.key === canvas.key) for (const pixel of stroke.pixels) if (!spares.includes(labels[pixel])) labels[pixel] = value;
  }
  return labels;
}

function runsOf(pixels) {
  const runs = [];
  for (const pixel of [...pixels].sort((one, other) => one - other)) {
    const last = runs.at(-1);
    if (last && last[0] + last[1] === pixel) last[1] += 1;
    else runs.push([pixel, 1]);
  }
  return runs;
}

// The pixels whose centres lie within the brush, anywhere on the way between two points. It is round in mm.
function cover(pixels, from, to) {
  const { shape, aspect } = brush.canvas;
  const radius = RADII[brush.size];
  const steps = Math.ceil(2 * Math.hypot(to.x - from.x, to.y - from.y)) || 1;
  for (let k = 0; k <= steps; k++) {
    const [x, y] = [from.x + ((to.x - from.x) * k) / steps, from.y + ((to.y - from.y) * k) / steps];
    for (let row = Math.max(0, Math.floor(y - radius / aspect)); row < Math.min(shape[0], y + radius / aspect); row++) {
      for (let column = Math.max(0, Math.floor(x - radius)); column < Math.min(shape[1], x + radius); column++) {
        const under = row === Math.floor(y) && column === Math.floor(x);
        if (under || Math.hypot(column + 0.5 - x, (row + 0.5 - y) * aspect) <= radius) pixels.add(row * shape[1] + column);
      }
    }
  }
}

function drawEdges() {
  const { shape, regions } = brush.canvas;
  const labels = labelsNow();
  const names = DATA.outlines.filter((name) => name !== "trabeculae" && regions[name]);
  byId("edges")?.replaceChildren(...names.map((name) => svg("path", { class: name, d: pixelEdges(labels, shape, regions[name]) })));
}

// `backdrop` is the preview's tile, for where the images can't be read. `finished` is given each stroke.
function drawCanvas(backdrop, finished) {
  const { canvas } = brush;
  const [rows, columns] = canvas.shape;
  const side = Math.max(columns, rows * canvas.aspect);
  const box = brush.whole ? [(columns - side) / 2, (rows - side / canvas.aspect) / 2, side, side / canvas.aspect] : canvas.box;
  const stretched = { preserveAspectRatio: "none" };
  const [x, y, width, height] = canvas.box;
  const image = canvas.image ? svg("image", { href: canvas.image, width: columns, height: rows, ...stretched }) : filled(backdrop, { x, y, width, height, class: "", ...stretched }, []);
  const tip = svg("ellipse", { id: "tip", cx: -99, cy: -99, rx: RADII[brush.size], ry: RADII[brush.size] / canvas.aspect });
  const element = svg("svg", { id: "canvas", class: "tile", viewBox: box.join(" "), ...stretched }, image, svg("g", { id: "edges" }), tip);
  let [stroke, last] = [null, null];
  const follow = (event) => {
    const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(element.getScreenCTM().inverse());
    filled(tip, { cx: at.x, cy: at.y }, []);
    if (stroke) {
      cover(stroke.pixels, last ?? at, at);
      last = at;
      drawEdges();
    }
  };
  const pointerdown = (event) => {
    if (event.button !== 0 || stroke) return;
    element.setPointerCapture(event.pointerId);
    [stroke, last] = [{ key: canvas.key, brush: brush.name, pixels: new Set(), open: true }, null];
    brush.strokes.push(stroke);
    follow(event);
  };
  const lostpointercapture = () => {
    const [done, { value, spares }] = [stroke, canvas.brushes[stroke.brush]];
    const before = labelsNow(done);
    [stroke, done.open] = [null, false];
    finished(done, [...done.pixels].some((pixel) => before[pixel] !== value && !spares.includes(before[pixel])));
  };
  fill("picture", filled(element, { pointerdown, pointermove: follow, lostpointercapture }, []));
  drawEdges();
}

const isPainting = () => brush.strokes.some((stroke) => stroke.open);

function brushTools(change) {
  const choice = ([name, { title, outline }], k) =>
    html("button", { "aria-pressed": name === brush.name, click: () => change({ name }) }, outline && html("i", { class: `key ${outline}` }), title, " ", html("kbd", {}, k + 1));
  const sized = (step, key, title) => html("button", { title, click: () => change(resized(step)) }, html("kbd", {}, key));
  return [
    Object.entries(brush.canvas.brushes).map(choice),
    html("span", { class: "unbroken" }, sized(-1, "[", "Smaller"), ` ${2 * RADII[brush.size]} px `, sized(1, "]", "Larger")),
    html("button", { "aria-pressed": brush.whole, click: () => change({ whole: !brush.whole }) }, "Whole image ", html("kbd", {}, "Z")),
  ];
}

const resized = (step) => ({ size: Math.min(Math.max(brush.size + step, 0), RADII.length - 1) });

// The change that a key makes to the brush, if any.
function brushKey(key) {
  const name = Object.keys(brush.canvas.brushes)[Number(key) - 1];
  return { "[": resized(-1), "]": resized(1), z: { whole: !brush.whole } }[key] ?? (name && { name });
}
