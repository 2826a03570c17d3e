// The card that lists open and past incidents. An incident is a collapse and those of the segments that share it.

import { span } from "../dom.js";
import { formatAmount, formatCount, formatSegment, formatTime, formatTransition } from "../format.js";
import { buildCollapseLink, renderHistoryLink } from "../links.js";
import { renderAcceptButton } from "./accept.js";
import { isExpanded, renderCard, renderExpandButton, renderNote, renderTable } from "../widgets/elements.js";
import { renderIconText } from "../widgets/status.js";

const SEGMENT_LIST = "Collapses of segments";

/** @type {(view: View) => Child} */
export function renderCollapsesCard(view) {
  const { model, isLive } = view;
  const { incidents } = model;
  const { sensitivity, pages_by_sensitivity: pageCounts } = model.alarm;
  const counts = Object.entries(pageCounts ?? {});
  const countTexts = counts.map(([level, count]) => `${level} ${count}${level === sensitivity ? " (in use)" : ""}`);
  const pagesNote =
    counts.some(([, count]) => count > 0) && renderNote(`Pages on this log, by sensitivity: ${countTexts.join(", ")}.`);
  if (incidents.length === 0) return pagesNote && renderCard("collapses", "Collapses", "None.", pagesNote);
  const rows = incidents.flatMap(({ collapses: [lead, ...others] }) => [
    { collapse: lead, isLead: true, otherCount: others.length },
    ...others
      .filter((collapse) => isExpanded(SEGMENT_LIST) || (lead.cleared_at !== null && collapse.cleared_at === null))
      .map((collapse) => ({ collapse, isLead: false, otherCount: 0 })),
  ]);
  /** @type {(row: (typeof rows)[number]) => Child} */
  const renderScope = ({ collapse, isLead, otherCount }) => {
    const name = isLead
      ? [collapse.class, collapse.dimension && ` in ${formatSegment(collapse)}`]
      : formatSegment(collapse);
    return span(
      isLead ? "" : "nested",
      renderHistoryLink(view, buildCollapseLink(view, collapse), name),
      otherCount > 0 && span("note", ` and ${formatCount(otherCount, "segment")}`),
    );
  };
  /** @type {(collapse: ScopedCollapse) => Child} */
  const renderEnd = (collapse) =>
    collapse.cleared_at
      ? formatTime(collapse.cleared_at, isLive) + (collapse.accepted ? ", accepted" : "")
      : [renderIconText("critical", "not yet"), isLive && [" ", renderAcceptButton(collapse, "Accept…")]];
  return renderCard(
    "collapses",
    "Collapses",
    `The open ones first, then the newest.${isLive ? " Each is a link to its period." : ""}`,
    renderTable("Collapses", rows, [
      ["Class", renderScope],
      ["Onset", ({ collapse }) => formatTime(collapse.onset, isLive), "number wrap"],
      ["Alarm", ({ collapse }) => formatTime(collapse.fired_at, isLive), "number wide-only"],
      ["Ended", ({ collapse }) => renderEnd(collapse), "number wrap"],
      ["Recall", ({ collapse }) => formatTransition(collapse.baseline, collapse.recall), "number wrap"],
      ["Cases", ({ collapse }) => formatAmount(Math.round(collapse.support)), "number wide-only"],
    ]),
    incidents.some(({ collapses }) => collapses.length > 1) &&
      renderExpandButton(SEGMENT_LIST, "Show their segments", "Hide their segments"),
    pagesNote,
  );
}
