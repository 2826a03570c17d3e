// The state of the user interface. The part that a link should restore is in the URL fragment.

/**
 * `from` and `to` are prediction times. Each of `where` is `field:value`, and `cause` is the text of a root cause.
 * @typedef {Partial<Record<"model" | "window" | "view" | "class" | "from" | "to" | "cause", string>> & { where?: string[] }} Route
 */

/**
 * A drag across a chart of the epoch milliseconds `times`. Positions are fractions of the chart's width.
 * @typedef {{ anchor: number, position: number, times: [number, number] }} Drag
 */

/** @type {() => Route} */
export function getRoute() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  /** @type {Route} */
  const route = Object.fromEntries(parameters);
  // The plus sign of an unescaped UTC offset is parsed as a space.
  const [from, to] = [route.from, route.to].map(
    (time) => time?.replace(/(T[\d:.]+) (?=\d\d:\d\d$)/, "$1+") || undefined,
  );
  return { ...route, from, to, where: parameters.getAll("where") };
}

/** @type {(route: Route) => boolean} */
export const selectsPeriod = ({ from, to, where = [] }) => from !== undefined || to !== undefined || where.length > 0;

/**
 * Omits undefined values, and repeats the name of a list.
 * @type {(parameters: Record<string, string | string[] | undefined>) => string}
 */
export function formatParameters(parameters) {
  const entries = Object.entries(parameters).flatMap(([name, value]) =>
    [value ?? []].flat().map((item) => [name, item]),
  );
  return String(new URLSearchParams(entries)).replaceAll("%3A", ":");
}

/** @type {(route: Route) => string} */
export const buildLink = (route) => `#${formatParameters(route)}`;

/** The model on display. The route may omit it, but a shareable link must include it. */
export const displayed = { model: /** @type {string | undefined} */ (undefined) };

const createUiState = () => ({
  /** The measure whose confusion cells are highlighted, unless `hoveredMeasure` overrides it. */
  measure: "recall",
  hoveredMeasure: /** @type {string | null} */ (null),
  /** The class whose measures are shown next to the matrix; null for the class on display. */
  class: /** @type {string | null} */ (null),
  /** The snapshot that the threshold card shows once its slider has been moved, and the slider's position. */
  frozen:
    /** @type {{ window: string, scope: string, cases: ScoredCases, time: Time | null, pointIndex: number } | null} */ (
      null
    ),
  /** The names of the tables that show all their rows. */
  expandedLists: /** @type {string[]} */ ([]),
  drag: /** @type {Drag | null} */ (null),
  /** The initial values of the form that chooses a period; null while it is closed. */
  dateForm: /** @type {{ from: Time, to: Time, isReversed: boolean } | null} */ (null),
  /** The state of the form that accepts a collapse; null while it is closed. */
  acceptance: /** @type {{ target: AcceptTarget, step: "open" | "sending" | "done", message: string } | null} */ (null),
  isPrinting: false,
});

export const uiState = createUiState();

export const resetUiState = () => Object.assign(uiState, createUiState());

/** @type {(changes: Partial<typeof uiState>) => void} */
export function updateUiState(changes) {
  Object.assign(uiState, changes);
  dispatchEvent(new Event("statechange"));
}

export const requestRefresh = () => dispatchEvent(new Event("refreshrequest"));

/** @type {(drag: Drag | null) => void} */
export const setDrag = (drag) => updateUiState({ drag });

/** @type {(measure: string | null) => void} */
export function setHoveredMeasure(measure) {
  uiState.hoveredMeasure = measure;
  dispatchEvent(new Event("hoverchange"));
}
