"use strict";
// The list of exams, and the one that the address names: its function beside its scar.

const exams = records(DATA.exams);
const HAS_SCARS = DATA.scar.length > 0;
const lists = {};

// `run` is the way from this page to the run's folder.
async function viewOf(run, stackId) {
  lists[run] ??= await loadScript(`${run}report/stacks.js`, "STACKS");
  const entry = lists[run] && records(lists[run]).find((one) => one.stack_id === stackId);
  const view = entry && (await loadScript(`${run}report/stacks/${entry.file}`, "VIEW"));
  return view && { ...view, sheet: `${run}previews/${stackId}.jpg` };
}

async function side(exam, title, run, stackId, quantities, remark) {
  if (!stackId) return html("div", {}, html("h3", {}, title), html("p", { class: "muted" }, `Not measured: ${remark ?? "not yet curated"}.`));
  const view = await viewOf(run, stackId);
  const known = quantities.filter(([name]) => exam[name] !== null);
  return html(
    "div",
    {},
    html("h3", {}, title, " ", html("a", { class: "id", href: `${run}report/stack.html#${stackId}` }, stackId)),
    html("dl", { class: "figures" }, known.map(([name, label, unit, digits]) => figure(label, number(exam[name], digits), unit))),
    remark && html("p", {}, remark),
    view?.stack.correction && html("p", { class: "note" }, `Corrected in review. ${view.stack.correction}.`),
    view?.stack.flags.length > 0 && html("p", {}, "⚑ ", html("code", {}, view.stack.flags.join(", "))),
    view && html("div", { class: "tiles" }, fromBase(view, phasesOf(view)[0]).map((row) => tile(view, row, 1))),
  );
}

async function showExam() {
  const address = location.hash;
  const exam = exams.find((one) => `#${one.exam_id}` === address);
  if (!exam) return;
  const trust = (trusted, doubt) => (trusted ? "Trusted." : doubt && `Not trusted: ${doubt}.`);
  const sides = [await side(exam, "Function", "../", exam.stack_id, DATA.function, exam.reason ?? trust(exam.trusted, exam.doubt))];
  if (HAS_SCARS) {
    const finding = exam.abnormal === null ? trust(false, exam.infarct_doubt) : `${exam.abnormal ? "Abnormal" : "Normal"}. ${trust(exam.infarct_trusted, exam.infarct_doubt) ?? ""}`;
    sides.push(await side(exam, "Scar", "../infarct/", exam.infarct_stack_id, DATA.scar, exam.infarct_reason ?? finding));
  }
  if (location.hash !== address) return;
  const whose = present([`patient ${exam.subject_id}`, exam.visit && `visit ${exam.visit}`]).join(" · ");
  fill("exam", html("h2", {}, `Exam ${exam.exam_id} `, html("small", {}, whose)), html("div", { class: "sides" }, sides));
  byId("exam").scrollIntoView();
}

if (byId("list")) {
  const anyCorrected = exams.some((exam) => exam.correction);
  exams.forEach((exam, place) => {
    exam.place = place;
    exam.verdict = exam.reason ?? (exam.trusted ? "trusted" : (exam.doubt ?? null));
    exam.corrected = anyCorrected ? exam.correction !== null : null;
    exam.why_not = exam.trusted ? null : exam.verdict?.split(". ")[0];
  });
  const columns = [
    { name: "place", title: "Patient", show: (exam) => html("span", { class: "id" }, exam.subject_id) },
    { name: "exam_id", title: "Exam", show: (exam) => html("a", { class: "id", href: `#${exam.exam_id}` }, exam.exam_id) },
    ...[["visit", "Visit", "", 0], ["days_since_first", "Day", "", 0], ["age_years", "Age", "", 0]].map(numericColumn),
    { name: "sex", title: "Sex" },
    { name: "group", title: "Group" },
    ...DATA.function.map(numericColumn),
    ...DATA.scar.slice(0, 1).map(numericColumn).map((column) => ({ ...column, show: (exam) => [column.show(exam), exam.infarct_stack_id && !exam.infarct_trusted && html("div", { class: "muted" }, "not trusted")] })),
    { name: "verdict", title: "Cine", show: (exam) => [exam.verdict, exam.corrected && " (corrected)"] },
  ];
  listRows(exams, columns, "place", "exam");
  addEventListener("hashchange", showExam);
  showExam();
}
