"use strict";
// The page of sliders for the enhancement.

/** @typedef {SlidersData} PageData */
/** @typedef {never} PageView */

const sliders = [...document.querySelectorAll("input")].filter((input) => input.type === "range");
/**
 * The settings are kept here, and not read from the sliders: a config may start from a value that lies between a
 * slider's steps, and may have settings that have no slider.
 * @type {Enhancement}
 */
let settings = {};

/** @param {number[]} values */
const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;

/** @param {SliderSample[]} samples */
function drawMetrics(samples) {
  const figures = DATA.metrics.map(([name, title, unit, digits]) => {
    const before = mean(samples.map((sample) => sample.before[name]));
    const after = mean(samples.map((sample) => sample.after[name]));
    return keyFigure(`${title}, mean of ${samples.length}`, `${number(before, digits)} → ${number(after, digits)}`, unit);
  });
  fill("metrics", figures);
}

function emptyFigure() {
  const figure = html("figure", {}, html("div", {}, html("img", { alt: "Before" }), html("img", { alt: "After" })), html("figcaption"));
  figure.addEventListener("click", () => figure.classList.toggle("large"));
  return figure;
}

/**
 * The figures are made once and then updated, so that an enlarged one stays enlarged.
 * @param {SliderSample[]} samples
 */
function drawSamples(samples) {
  if (!byId("slices").children.length) fill("slices", samples.map(emptyFigure));
  const figures = byId("slices").querySelectorAll("figure");
  samples.forEach(({ patient, slice_index, before, after }, index) => {
    const figure = figures[index];
    const images = figure.querySelectorAll("img");
    images[0].src = before.image;
    images[1].src = after.image;
    required(figure.querySelector("figcaption")).textContent = `Patient ${patient}, slice ${slice_index}`;
    figure.title = DATA.metrics.map(([name, title, , digits]) => `${title}: ${number(before[name], digits)} → ${number(after[name], digits)}`).join("\n");
  });
}

const refresh = latestOnly(async (isLatest) => {
  try {
    const samples = await get("slices", settings);
    drawMetrics(samples);
    drawSamples(samples);
    showProblem(null);
    if (isLatest()) document.body.classList.remove("busy");
  } catch (error) {
    showProblem(`The pictures are out of date. ${messageOf(error)}`);
  }
});

/** @param {Enhancement} changes */
function changeSettings(changes) {
  settings = { ...settings, ...changes };
  for (const slider of sliders) {
    slider.value = String(settings[slider.id]);
    fill(`${slider.id}-value`, String(settings[slider.id]));
  }
  inputById("filtered").checked = Boolean(settings.filters);
  fill("status", "Not saved yet.");
  document.body.classList.add("busy");
  refresh();
}

async function save() {
  const sent = settings;
  try {
    await post("config", sent);
    showProblem(null);
    if (sent === settings) fill("status", `Saved to ${DATA.name}.`);
  } catch (error) {
    showProblem(`NOT SAVED. ${messageOf(error)}`);
  }
}

for (const slider of sliders) slider.addEventListener("input", () => changeSettings({ [slider.id]: slider.valueAsNumber }));
byId("filtered").addEventListener("input", () => changeSettings({ filters: inputById("filtered").checked }));
for (const [id, preset] of Object.entries(DATA.presets)) byId(id).addEventListener("click", () => changeSettings(preset));
byId("save").addEventListener("click", save);
changeSettings(DATA.saved ?? DATA.presets.start);
if (DATA.saved) fill("status", `Saved to ${DATA.name}.`);
