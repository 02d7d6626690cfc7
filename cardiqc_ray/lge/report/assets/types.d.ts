// The data that the pages of an infarct run are given, by lge/report/pages.py.

type ShownInfarctSlice = ReviewedSlice & Pick<InfarctSlice, "has_infarct" | "infarct_percent" | "no_reflow_percent" | "agreement">;
type InfarctView = View<InfarctStack, ShownInfarctSlice> & { segments: Omit<InfarctSegment, "stack_id">[] };
