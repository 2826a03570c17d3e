// The card with label coverage, label delays and join counters.

import { formatAmount, formatDuration, formatInterval, formatPercent, sumBy } from "../format.js";
import { renderCard, renderDefinitionList, renderMeasure, renderTable } from "../widgets/elements.js";

/** @type {(view: View) => HTMLElement} */
export function renderLabelsCard({ model }) {
  const { labels, join, estimate } = model;
  const horizonText = model.has_unbounded_horizon
    ? "No horizon is set, so no outcome is too late."
    : `A prediction waits up to ${formatDuration(model.horizon_seconds)} for its outcome.`;
  /** @type {(key: keyof JoinCounts) => number} */
  const sumCounter = (key) => sumBy(join.classes, (counts) => counts[key]);
  return renderCard(
    "labels",
    "Labels",
    `${horizonText} Lost outcomes can bias recall upward.`,
    renderTable("Label coverage and delay", labels.classes, [
      ["Predicted", (row) => row.predicted],
      ["Labelled", (row) => formatPercent(row.labelled)],
      ["Median delay", (row) => formatDuration(row.delay_median_seconds)],
      ["99% within", (row) => formatDuration(row.delay_p99_seconds)],
    ]),
    renderDefinitionList("facts", [
      ["Awaiting a label", formatAmount(sumCounter("waiting"))],
      ["Came too late", formatAmount(sumCounter("outcomes_late"))],
      ["Match no prediction", formatAmount(sumCounter("outcomes_unmatched") + sumCounter("outcomes_waiting"))],
      sumCounter("defaulted") > 0 && ["Defaulted", formatAmount(sumCounter("defaulted"))],
      Boolean(labels.censored) && ["Censored", formatPercent(labels.censored)],
      estimate && [
        "Recall estimated without labels",
        renderMeasure(estimate, "estimated_recall"),
        (estimate.estimated_recall_interval ? `${formatInterval(estimate.estimated_recall_interval)}, ` : "") +
          `from the scores of the last ${estimate.window}; blind to new kinds of case`,
      ],
    ]),
  );
}
