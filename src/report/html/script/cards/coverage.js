// Label coverage by predicted class, and the window's measures under each label_policy.

import { formatPercent } from "../format.js";
import { renderCard, renderMeasure, renderTable } from "../widgets/elements.js";

/** @typedef {[name: string, render: (measures: Measures<ClassMeasures>) => Child]} PolicyRow */

/** @type {(classes: string[], readings: PolicyMeasures) => Child} */
function renderPolicyTable(classes, { complete, sampled }) {
  /** @type {(name: string, index: number) => PolicyRow} */
  const createRecallRow = (name, index) => [
    `Recall of ${name}`,
    (measures) => renderMeasure(measures.classes[index], "recall"),
  ];
  /** @type {PolicyRow[]} */
  const rows = [
    ...classes.map(createRecallRow),
    ["Accuracy", (measures) => renderMeasure(measures, "accuracy")],
    ["G-mean", (measures) => renderMeasure(measures, "gmean")],
  ];
  return renderTable("Both readings", rows, [
    ["label_policy", ([name]) => name],
    ["complete", ([, render]) => render(complete)],
    ["sampled", ([, render]) => render(sampled)],
  ]);
}

/** @type {(view: View) => Child} */
export function renderCoverageCard({ model, window }) {
  const { coverage, readings, notice } = window;
  if (!coverage) return null;
  return renderCard(
    "coverage",
    "Label coverage",
    notice?.message ?? "Ratios, curves and costs are weighted by the inverse of coverage. Counts are raw.",
    renderTable("Label coverage", coverage, [
      ["Predicted", (row) => row.predicted],
      ["Mature predictions with a label", (row) => formatPercent(row.coverage)],
    ]),
    readings && renderPolicyTable(model.classes, readings),
  );
}
