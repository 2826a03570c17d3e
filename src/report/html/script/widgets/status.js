// Status indicators. Each has text, an icon and a colour, so that it is readable without colour.

import { span, svg } from "../dom.js";

const ICON_PATHS = {
  critical: "M5.2 1.3h5.6l3.9 3.9v5.6l-3.9 3.9H5.2l-3.9-3.9V5.2zM8 4.6v4M8 11.2v.1",
  warning: "M8 1.8l6.7 12H1.3zM8 6.3v3M8 11.6v.1",
  ok: "M8 1.3a6.7 6.7 0 1 0 .01 0zM5 8.2l2.1 2.1L11 6",
  neutral: "M8 1.3a6.7 6.7 0 1 0 .01 0zM5.2 8h5.6",
};

/** @type {(severity: Severity, text: Child) => HTMLElement} */
export const renderIconText = (severity, text) =>
  span(
    `icon-text ${severity}`,
    svg("svg", { viewBox: "0 0 16 16", "aria-hidden": true }, svg("path", { d: ICON_PATHS[severity] })),
    span("", text),
  );

/** @type {(verdict: Verdict, prefix?: string) => HTMLElement} */
export const renderStatusBadge = ({ severity, title }, prefix = "") =>
  span(`badge ${severity}`, renderIconText(severity, prefix + title));

/** @type {(models: ModelState[]) => ModelState[]} */
export const sortBySeverity = (models) =>
  [...models].sort((a, b) => a.verdict.rank - b.verdict.rank || a.model.localeCompare(b.model));
