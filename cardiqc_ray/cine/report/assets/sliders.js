"use strict";
// The sliders. `settings` is the truth: a config may start from a value that lies between a slider's steps,
// and may have settings that have no slider.

const sliders = document.querySelectorAll("input[type=range]");
let settings = {};

const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;

function draw(slices) {
  fill(
    "metrics",
    DATA.metrics.map(([name, title, unit, digits]) => {
      const [before, after] = ["before", "after"].map((when) => number(mean(slices.map((one) => one[when][name])), digits));
      return figure(`${title}, mean of ${slices.length}`, `${before} → ${after}`, unit);
    }),
  );
  if (!byId("slices").children.length) {
    const click = ({ currentTarget }) => currentTarget.classList.toggle("large");
    const pair = () => html("div", {}, html("img", { alt: "Before" }), html("img", { alt: "After" }));
    fill("slices", slices.map(() => html("figure", { click }, pair(), html("figcaption"))));
  }
  slices.forEach((one, k) => {
    const element = byId("slices").children[k];
    const [before, after] = element.querySelectorAll("img");
    [before.src, after.src] = [one.before.image, one.after.image];
    element.lastChild.textContent = `Patient ${one.patient}, slice ${one.slice_index}`;
    element.title = DATA.metrics
      .map(([name, title, , digits]) => `${title}: ${number(one.before[name], digits)} → ${number(one.after[name], digits)}`)
      .join("\n");
  });
}

const refresh = latestOnly(async (isLatest) => {
  try {
    draw(await ask("slices", settings));
    showProblem(null);
    if (isLatest()) document.body.classList.remove("busy");
  } catch (error) {
    showProblem(`The pictures are out of date. ${error.message}`);
  }
});

function change(values) {
  settings = { ...settings, ...values };
  for (const slider of sliders) slider.value = byId(`${slider.id}-value`).value = settings[slider.id];
  byId("filtered").checked = settings.filters;
  fill("status", "Not saved yet.");
  document.body.classList.add("busy");
  refresh();
}

async function save() {
  const sent = settings;
  try {
    await send("config", sent);
    showProblem(null);
    if (sent === settings) fill("status", `Saved to ${DATA.name}.`);
  } catch (error) {
    showProblem(`NOT SAVED. ${error.message}`);
  }
}

for (const slider of sliders) slider.addEventListener("input", () => change({ [slider.id]: slider.valueAsNumber }));
byId("filtered").addEventListener("input", ({ target }) => change({ filters: target.checked }));
for (const [id, values] of Object.entries(DATA.presets)) byId(id).addEventListener("click", () => change(values));
byId("save").addEventListener("click", save);
change(DATA.saved ?? DATA.presets.start);
if (DATA.saved) fill("status", `Saved to ${DATA.name}.`);
