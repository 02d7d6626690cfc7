"use strict";
// What the pages say of a cine's slice that was recorded out of time with the others.

/** @type {(view: TimedView, phase: string) => number | null} */
const frameOfPhase = ({ stack }, phase) => ({ ED: stack.ed_frame, ES: stack.es_frame })[phase] ?? null;

/**
 * Return the frame in which a slice shows the moment that the stack's other slices show in `frame`.
 * @param {TimedView} view
 * @param {number} index The slice's index.
 * @param {number} frame
 */
function recordedFrame(view, index, frame) {
  const atEd = view.slices.find((slice) => slice.slice_index === index && slice.phase === "ED");
  const [sliceEd, stackEd] = [atEd?.frame ?? null, frameOfPhase(view, "ED")];
  if (sliceEd === null || stackEd === null || sliceEd === stackEd) return frame;
  const count = required(view.stack.n_frames);
  return (frame + sliceEd - stackEd + count) % count;
}

/**
 * Describe a slice's timing in a few words and in a sentence, or return null if it is in time.
 * @param {TimedView} view
 * @param {SlicePlace} slice
 */
function timingRemark(view, { phase, slice_index: index }) {
  if (view.out_of_time?.includes(index)) return { tag: "out of time", sentence: "This slice doesn't beat with the others." };
  const frame = frameOfPhase(view, phase);
  const recorded = frame === null ? null : recordedFrame(view, index, frame);
  if (recorded === frame) return null;
  return { tag: `frame ${recorded}`, sentence: `This slice was recorded out of time, so its ${phase} is frame ${recorded}, not ${frame}.` };
}

/** @type {(view: TimedView, slice: SlicePlace) => Child} */
function timingTag(view, slice) {
  const remark = timingRemark(view, slice);
  return remark && html("span", { class: "timing", title: remark.sentence }, remark.tag);
}

/** @type {(view: TimedView, slice: SlicePlace) => Child} */
function timingLine(view, slice) {
  const remark = timingRemark(view, slice);
  return remark && html("p", { id: "timing" }, remark.sentence);
}
