// The first card of a model: its verdict, with the recall, the state of the labels, and a collapse's onset and segment.

import { div, html } from "../dom.js";
import {
  formatAge,
  formatAmount,
  formatCount,
  formatDecimal,
  formatDuration,
  formatPercent,
  formatSegment,
  formatTime,
  formatTimeZone,
  formatTransition,
  sumBy,
} from "../format.js";
import { renderDefinitionList, renderMeasure, renderNote } from "../widgets/elements.js";
import { buildCollapseLink, renderHistoryLink, toConditions } from "../links.js";
import { renderAcceptButton } from "./accept.js";
import { buildCauseLink } from "./root_causes.js";
import { renderIconText, renderStatusBadge } from "../widgets/status.js";

/** @typedef {[term: string, value: Child, remark?: Child]} Definition */

/** @type {(model: ModelState) => ClassAlarm} */
export const getLeadClassAlarm = (model) => model.alarm.classes[model.classes.indexOf(model.watched_class)];

/** @type {(verdict: Verdict, isLive: boolean) => string} */
export const formatVerdict = ({ prefix, time, suffix }, isLive) =>
  prefix + (time === null ? "" : formatTime(time, isLive)) + suffix;

/** @type {(report: Report, model: ModelState) => ScopedCollapse[]} */
export const listCollapses = (report, { model }) =>
  [...report.collapses, ...report.segment_collapses].filter((collapse) => collapse.model === model);

/** @type {(view: View) => HTMLElement} */
export function renderVerdictCard(view) {
  const { model, isLive } = view;
  const { verdict, lead_collapse: collapse } = model;
  const definitions = collapse
    ? [describeDrop(collapse), describeLabels(view), describeOnset(view, collapse), describeLocation(view, collapse)]
    : [describeBaseline(model), describeLabels(view), describePastCollapses(view), describeDip(view)];
  return html(
    "section",
    { class: `card verdict ${verdict.severity}`, id: "verdict" },
    div("title", html("h1", { tabindex: -1 }, model.model), renderStatusBadge(verdict)),
    html("p", { class: "sentence" }, formatVerdict(verdict, isLive)),
    model.notices.filter(({ code }) => code !== verdict.notice_code).map(({ message }) => renderNote(message)),
    model.status !== "empty" && renderDefinitionList("answers", definitions),
    isLive &&
      collapse &&
      div(
        "actions",
        html("a", { href: buildCollapseLink(view, collapse) }, "Show the period of this collapse"),
        renderAcceptButton(collapse, "Accept this collapse…"),
      ),
  );
}

/** @type {(collapse: ScopedCollapse) => Definition} */
function describeDrop({ baseline, recall, support, class: className }) {
  const drop = baseline === null ? formatDecimal(recall) : formatTransition(baseline, recall);
  const remark = `on ${formatCount(Math.round(support), "case")} since the onset`;
  return [`Recall of ${className}`, renderIconText("critical", drop), remark];
}

/** @type {(model: ModelState) => Definition} */
function describeBaseline(model) {
  const alarm = getLeadClassAlarm(model);
  const isReference = alarm.baseline_source === "reference";
  const source = isReference ? "configured, until a baseline is learned" : "what the alarm compares with";
  const remark = alarm.min_recall === null ? source : `${source}; its floor is ${alarm.min_recall}`;
  return [`${isReference ? "Reference" : "Usual"} recall of ${alarm.class}`, renderMeasure(alarm, "baseline"), remark];
}

/** @type {(view: View) => Definition | null} */
function describeDip(view) {
  const { model, isLive } = view;
  const { class: className, dip } = [getLeadClassAlarm(model), ...model.alarm.classes].find((alarm) => alarm.dip) ?? {};
  if (!dip || className === undefined) return null;
  const link = buildCollapseLink(view, { ...dip, model: model.model, class: className });
  return [
    `Dip in ${className}`,
    renderHistoryLink(view, link, formatTransition(dip.baseline, dip.recall)),
    `since ${formatTime(dip.onset, isLive)}; usual for this stream, so it pages nobody`,
  ];
}

/** @type {(view: View) => Definition} */
function describeLabels({ model: { labels, alarm, join, label_arrivals: arrivals }, report: { now }, isLive }) {
  const lastTime = arrivals?.last ?? join.last_outcome;
  const remark =
    lastTime && `last one ${isLive && now ? formatAge(lastTime, now) : `at ${formatTime(lastTime, isLive)}`}`;
  if (labels.nothing_joins) return ["Labels", renderIconText("warning", "None join"), "their ids match no prediction"];
  if (labels.source_stalled) return ["Labels", renderIconText("warning", "Stopped"), remark];
  if (alarm.predictions_stopped) {
    return ["Predictions", renderIconText("warning", "Stopped"), remark && `labels: ${remark}`];
  }
  if (!isLive) {
    const pendingCount = sumBy(join.classes, (counts) => counts.waiting);
    return ["Labels", `${formatAmount(pendingCount)} still to come`, remark];
  }
  if (!lastTime) return ["Labels", renderIconText("neutral", "None yet")];
  if (arrivals?.is_arriving) return ["Labels", renderIconText("ok", "Arriving"), remark];
  const meanGap = arrivals?.mean_gap_seconds ?? null;
  if (meanGap === null) return ["Labels", renderIconText("neutral", "None lately"), remark];
  return [
    "Labels",
    renderIconText("warning", "None lately"),
    `${remark}; on average a batch every ${formatDuration(meanGap)}`,
  ];
}

/** @type {(view: View, collapse: Collapse) => Definition} */
function describeOnset({ report: { now }, isLive }, { onset, fired_at: firedAt }) {
  const age = isLive && now ? `${formatAge(onset, now)}; ` : "";
  return [
    "Since",
    `${formatTime(onset, isLive)} ${formatTimeZone(onset)}`,
    `${age}alarm at ${formatTime(firedAt, isLive)}`,
  ];
}

/** @type {(view: View) => Definition} */
function describePastCollapses(view) {
  const { model, isLive } = view;
  const endTimes = model.incidents.flatMap(({ collapses: [{ cleared_at: end }] }) => (end ? [Date.parse(end)] : []));
  if (endTimes.length === 0) return ["Earlier collapses", "None"];
  return [
    "Earlier collapses",
    String(endTimes.length),
    renderHistoryLink(
      view,
      buildCollapseLink(view, model.incidents[0].collapses[0]),
      `the last ended at ${formatTime(endTimes[0], isLive)}`,
    ),
  ];
}

/** @type {(row: Segment) => boolean} */
export const isSuspect = ({ attribution }) => Boolean(attribution?.stands_out || attribution?.is_new_version);

/** @type {(row: Segment) => number} */
export const computeExcessShare = ({ attribution }) =>
  attribution ? attribution.share_of_drop - attribution.share_of_cases : 0;

/**
 * Names the best root cause, or else the collapsed segment, or else the segment that stands out most.
 * @type {(view: View, collapse: ScopedCollapse) => Definition}
 */
function describeLocation(view, collapse) {
  const { model } = view;
  const cause = model.root_causes.find((item) => item.class === collapse.class && item.ongoing);
  if (cause) {
    const recalls = formatTransition(cause.recall_before, cause.recall_after);
    const link = html("a", { href: buildCauseLink(view, cause) }, cause.slice);
    return ["Where", link, `${formatPercent(cause.share)} of the drop; recall ${recalls}`];
  }
  /** @type {(scope: { dimension?: string, segment?: string }) => Child} */
  const renderSegmentLink = (scope) =>
    renderHistoryLink(view, buildCollapseLink(view, collapse, toConditions(scope)), formatSegment(scope));
  if (collapse.dimension !== undefined)
    return ["Where", renderSegmentLink(collapse), "no alarm for the model as a whole"];
  const rows = model.windows[0].segments.filter((row) => row.attribution);
  if (rows.length === 0) return ["Where", "Unknown", "no segment's share can be told"];
  const [worst] = rows.filter(isSuspect).sort((a, b) => computeExcessShare(b) - computeExcessShare(a));
  if (!worst?.attribution) {
    return ["Where", "No segment stands out", `beyond chance, on ${formatCount(Math.round(collapse.support), "case")}`];
  }
  const { share_of_drop: dropShare, share_of_cases: caseShare, is_new_version: isNew } = worst.attribution;
  const shares = `${formatPercent(dropShare)} of the drop, ${formatPercent(caseShare)} of the cases`;
  return ["Where", renderSegmentLink(worst), isNew ? `new at the onset; ${shares}` : shares];
}
