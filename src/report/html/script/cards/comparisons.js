// The card that compares a champion with its challengers, and a model version with earlier ones.

import { div, html, span } from "../dom.js";
import { formatAmount, formatDuration, formatInterval, formatSigned } from "../format.js";
import { renderCard, renderMeasure, renderNote, renderTable } from "../widgets/elements.js";

/** @type {(row: Difference) => string} */
const getMeasureTitle = (row) =>
  row.measure === "recall" ? `Recall of ${row.class}` : row.measure === "gmean" ? "G-mean" : "Share flagged";

/** @type {(comparison: Comparison) => HTMLElement} */
function renderComparisonTable(comparison) {
  const { reference, candidate, cases, measures } = comparison;
  const title = `${candidate} against ${reference}`;
  const caption = comparison.paired
    ? `On the same ${formatAmount(cases[0])} cases of window ${comparison.window}.`
    : `On ${formatAmount(cases[1])} and ${formatAmount(cases[0])} different cases, with labels up to ${formatDuration(comparison.label_age_seconds ?? null)} old.`;
  return div(
    "comparison",
    html("h3", {}, title),
    renderNote(
      caption,
      comparison.champion_chose_labels &&
        ` ${reference} chose which cases got a label, so what only ${candidate} flags is undercounted.`,
    ),
    renderTable(title, measures, [
      ["Measure", getMeasureTitle],
      [comparison.paired ? "Champion" : "Earlier", (row) => renderMeasure(row, "reference")],
      [comparison.paired ? "Challenger" : "Newest", (row) => renderMeasure(row, "candidate")],
      [
        "Change",
        (row) =>
          row.significant
            ? html("b", {}, formatSigned(row.difference), "*")
            : [renderMeasure(row, "difference", formatSigned)],
      ],
      ["95% interval", (row) => span("note", formatInterval(row.interval, formatSigned)), "number wide-only"],
    ]),
  );
}

/** @type {(view: View) => Child} */
export function renderComparisonsCard({ report, model }) {
  const challengers = report.models.filter((other) => other.outcomes_of === model.model);
  const all = [
    ...challengers.flatMap((other) => other.comparisons.filter((item) => item.paired)),
    ...model.comparisons,
  ];
  return (
    all.length > 0 &&
    renderCard(
      "comparisons",
      "Side by side",
      "A change with a * has an interval that excludes 0.",
      all.map(renderComparisonTable),
    )
  );
}
