// The cards that list the root causes of a drop, and that show one of them.

import { div, html, span } from "../dom.js";
import { formatAmount, formatCount, formatDecimal, formatPercent, formatTime, formatTransition } from "../format.js";
import { getReportTime, toTimeRange } from "../links.js";
import { buildLink, getRoute } from "../state.js";
import { renderBar, renderCard, renderNote, renderTable } from "../widgets/elements.js";
import { UNIT_TICKS, renderAxis, renderLegend, renderMarker, renderPlot } from "../widgets/plot.js";
import {
  buildSteps,
  computeTimeTicks,
  getTimePosition,
  renderGaps,
  renderSeries,
  renderSupportPlot,
  renderTooltips,
} from "../widgets/time_series.js";

/**
 * History filters by the values of declared segments. Any other slice is shown from the search's own counts.
 * @type {(view: View, cause: RootCause) => string}
 */
export function buildCauseLink({ report, model, isLive }, cause) {
  const base = { model: model.model, class: cause.class };
  if (!isLive) return buildLink({ ...base, cause: cause.slice });
  const range = toTimeRange(cause.since, cause.until ?? getReportTime(report));
  const isInHistory = cause.conditions.every(
    ({ field, equals, missing }) => model.dimensions.includes(field) && (equals !== undefined || missing),
  );
  const where = cause.conditions.map(({ field, equals }) => `${field}:${equals ?? ""}`);
  return buildLink({ ...base, ...range, ...(isInHistory ? { where } : { cause: cause.slice }) });
}

/** @type {(cause: RootCause) => string} */
const formatRecallChange = (cause) => formatTransition(cause.recall_before, cause.recall_after);

/** @type {(view: View) => Child} */
export function renderRootCausesCard(view) {
  const { search, period, isLive } = view;
  const title = "Root causes";
  if (search === null) return null;
  if (typeof search === "string") return renderCard("causes", title, search);
  const { root_causes: causes, explanations } = search;
  if (explanations.length === 0) return null;
  const hasSeveralClasses = new Set(causes.map((cause) => cause.class)).size > 1;
  return renderCard(
    "causes",
    title,
    causes.length > 0 &&
      `The slices whose recall fell much further than the rest${period ? ", against the time before this period" : ""}.`,
    causes.length > 0 &&
      renderTable(title, causes, [
        [
          "Slice",
          (cause) => [
            html("a", { href: buildCauseLink(view, cause) }, cause.slice),
            hasSeveralClasses && span("note", ` for ${cause.class}`),
            !cause.ongoing && span("note", " (ended)"),
          ],
        ],
        ["Share of drop", (cause) => [renderBar(cause.share, "critical"), span("share", formatPercent(cause.share))]],
        ["Recall", formatRecallChange, "number wrap"],
        ["Onset", (cause) => formatTime(cause.onset, isLive), "number wide-only"],
        ["Cases", (cause) => formatAmount(Math.round(cause.support_after)), "number wide-only"],
      ]),
    explanations.filter(({ result }) => result !== "found").map(({ description }) => renderNote(description)),
  );
}

/** @type {(truePositives: number, falseNegatives: number) => import("../widgets/time_series.js").Sample} */
function toRecallSample(truePositives, falseNegatives) {
  const cases = truePositives + falseNegatives;
  return { value: cases > 0 ? truePositives / cases : null, interval: null, reason: "no case in the search", cases };
}

/** @type {(cause: RootCause, isLive: boolean) => Child} */
function renderCauseChart({ timeline, onset, slice }, isLive) {
  if (timeline.length === 0) return null;
  const steps = buildSteps(timeline, (bucket) => toRecallSample(bucket.true_positives, bucket.false_negatives));
  const others = buildSteps(timeline, (bucket) =>
    toRecallSample(bucket.other_true_positives, bucket.other_false_negatives),
  );
  const overlay = [
    renderGaps(steps),
    renderMarker(getTimePosition(timeline, onset), "onset", `Onset ${formatTime(onset, isLive)}`),
    renderTooltips(steps, "Recall", isLive),
  ];
  const lines = [renderSeries(others, "second"), renderSeries(steps, "first")];
  return [
    renderPlot("tall", `Recall where ${slice}, over time`, UNIT_TICKS, lines, overlay),
    renderSupportPlot(steps),
    renderAxis(computeTimeTicks(timeline)),
    renderLegend([
      ["first", "This slice"],
      ["second", "All other cases"],
      ["support", "Cases"],
    ]),
  ];
}

/** @type {(cause: RootCause) => Child} */
function renderCauseCounts({ support_before: supportBefore, support_after: supportAfter, ...cause }) {
  const rows = [
    { name: "Before", support: supportBefore, recall: cause.recall_before },
    { name: "After", support: supportAfter, recall: cause.recall_after },
  ];
  /** @type {(support: number, ratio: Measure) => string} */
  const formatPart = (support, ratio) =>
    support === 0 ? "0" : ratio === null ? "undefined" : formatAmount(Math.round(support * ratio));
  return renderCard(
    "matrix",
    `Row of the matrix: actually ${cause.class}`,
    "The search holds only this class's cases, so a slice has no false positives to show. Past its budget they are sampled.",
    renderTable("Counts of the slice", rows, [
      ["Period", (row) => row.name],
      ["Caught (TP)", (row) => formatPart(row.support, row.recall)],
      ["Missed (FN)", (row) => formatPart(row.support, row.recall === null ? null : 1 - row.recall)],
      ["Recall", (row) => formatDecimal(row.recall)],
    ]),
  );
}

/**
 * Returns the cards of the root cause whose conditions read `slice`, for the route's class if it has one.
 * @type {(view: View, slice: string) => Child}
 */
export function renderCauseCards({ model, search, isLive }, slice) {
  const searches = [typeof search === "string" ? null : search, model];
  const { class: className } = getRoute();
  const cause = searches
    .flatMap((item) => item?.root_causes ?? [])
    .find((item) => item.slice === slice && (className === undefined || item.class === className));
  if (!cause) {
    const status =
      typeof search === "string" ? search : "The search does not find this slice in the cases that it holds.";
    return renderCard("recall", slice, status);
  }
  const caption = `on ${formatCount(Math.round(cause.support_after), "case")} from ${formatTime(cause.since, isLive)}; ${formatPercent(cause.share)} of the drop`;
  return [
    renderCard(
      "recall",
      `Recall of ${cause.class} where ${slice}`,
      "By when the prediction was made",
      div("headline", span("figure", formatRecallChange(cause)), span("note", caption)),
      renderCauseChart(cause, isLive),
    ),
    renderCauseCounts(cause),
    (isLive || cause.missed_ids.length > 0) &&
      renderCard(
        "misses",
        "Latest misses",
        "Ids in this slice, to look up at the source.",
        cause.missed_ids.length === 0
          ? renderNote("No id of a miss in this slice is held.")
          : renderTable("Latest misses", cause.missed_ids, [["Id", (id) => html("code", {}, id)]], 6),
      ),
  ];
}
