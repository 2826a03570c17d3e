// Formats numbers and times for display. Times are in the browser's time zone.
//
// formatAmount, formatDecimal and formatSigned repeat src/report/text.rs. Both are tested against format_cases.json.

const INTEGER_FORMAT = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const TIME_ZONE_FORMAT = new Intl.DateTimeFormat("en-US", { timeZoneName: "short" });
/** Values that differ by less than this differ only by floating-point rounding. */
const ROUNDING_ERROR = 1e-12;
export const DAY_MS = 86_400_000;

/**
 * The codes of the reasons that a notice gives in full.
 * @type {Set<string>}
 */
const NOTICE_CODES = new Set([
  "reused_ids",
  "ambiguous_scores",
  "selective_labels",
  "confidence_scores",
  "unreadable_scores",
]);

/**
 * Like `toFixed`, but rounds an exact tie to an even digit, as Rust does.
 * @type {(value: number, decimals: number) => string}
 */
function toFixedHalfEven(value, decimals) {
  // A binary float is an exact decimal tie only if it is an odd multiple of 2 ** -(decimals + 1).
  const isTie = Math.abs(value * 2 ** (decimals + 1)) % 2 === 1;
  const truncated = value.toFixed(decimals + 1).slice(0, -1);
  return isTie && Number(truncated.at(-1)) % 2 === 0 ? truncated : value.toFixed(decimals);
}

/**
 * Formats a weighted count or a sum.
 * @type {(value: number) => string}
 */
export function formatAmount(value) {
  // Adding 0 converts -0 to 0.
  if (Number.isInteger(value) || Math.abs(value) >= 1000) return INTEGER_FORMAT.format(value + 0);
  return Math.abs(value) < 0.01 ? value.toExponential(1) : toFixedHalfEven(value, 2);
}

/** @type {(value: number, noun: string) => string} */
export const formatCount = (value, noun) => `${formatAmount(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @type {(value: number) => boolean} */
const isZeroOrOne = (value) => Math.min(Math.abs(value), Math.abs(1 - value)) < ROUNDING_ERROR;

/**
 * Formats `value` with three decimals, or with more if three would round it to exactly 0 or 1.
 * @type {(value: Measure) => string}
 */
export function formatDecimal(value) {
  if (value === null) return "undefined";
  if (isZeroOrOne(value)) return Math.abs(value).toFixed(3);
  let decimals = 3;
  while ([0, 1].includes(Number(toFixedHalfEven(value, decimals)))) decimals += 1;
  return toFixedHalfEven(value, decimals);
}

/** @type {(before: Measure, after: Measure) => string} */
export const formatTransition = (before, after) => `${formatDecimal(before)} → ${formatDecimal(after)}`;

/**
 * Formats `ratio` as a whole percentage, or with decimals if that would round it to exactly 0% or 100%.
 * @type {(ratio: Measure) => string}
 */
export function formatPercent(ratio) {
  if (ratio === null) return "undefined";
  let decimals = 0;
  while (!isZeroOrOne(ratio) && [0, 100].includes(Number((100 * ratio).toFixed(decimals)))) decimals += 1;
  return `${(100 * ratio).toFixed(decimals)}%`.replace("-", "−");
}

/**
 * Formats `value` like `formatDecimal`, always with a sign. The minus sign is U+2212.
 * @type {(value: Measure) => string}
 */
export const formatSigned = (value) =>
  value === null ? "undefined" : `${value <= -ROUNDING_ERROR ? "−" : "+"}${formatDecimal(Math.abs(value))}`;

/** @type {(interval: Interval, format?: (value: number) => string) => string} */
export const formatInterval = (interval, format = formatDecimal) =>
  interval?.map((limit) => format(limit)).join(" to ") ?? "";

/**
 * Rounds to six significant digits, except near 1, where scores differ only in their last digits.
 * @type {(value: number) => string}
 */
export const formatScore = (value) => String(Math.abs(1 - value) < 1e-3 ? value : Number(value.toPrecision(6)));

/**
 * Returns why the measure `key` of `owner` is undefined: only the code if a notice gives the reason in full.
 * @type {(owner: UndefinedReasons, key: string) => string | undefined}
 */
export function formatReason(owner, key) {
  const code = owner.undefined_codes?.[key];
  return code !== undefined && NOTICE_CODES.has(code) ? code : owner.undefined[key];
}

/** @type {(scope: { dimension?: string, segment?: string }) => string} */
export const formatSegment = ({ dimension, segment }) => `${dimension} = ${segment}`;

/** @type {(bytes: number) => string} */
export function formatBytes(bytes) {
  const exponent = Math.min(3, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${Number((bytes / 1024 ** exponent).toFixed(1))}\u00a0${["B", "KiB", "MiB", "GiB"][exponent]}`;
}

/** @type {(seconds: Measure) => string} */
export function formatDuration(seconds) {
  if (seconds === null) return "undefined";
  /** @type {[number, string][]} */
  const units = [
    [86_400, "d"],
    [3600, "h"],
    [60, "min"],
  ];
  const [length, unit] = units.find(([length]) => seconds >= 2 * length) ?? [1, "s"];
  return `${seconds < 1 ? Number(seconds.toPrecision(1)) : Math.round(seconds / length)}\u00a0${unit}`;
}

/** @type {(time: Time, now: Time) => string} */
export function formatAge(time, now) {
  const seconds = (Date.parse(now) - Date.parse(time)) / 1000;
  return seconds < 2 ? "just now" : `${formatDuration(seconds)} ago`;
}

/**
 * Returns the local date and time of day, such as `2026-11-02` and `10:00:00`.
 * @type {(time: Time | number) => string[]}
 */
export function splitLocalTime(time) {
  const date = new Date(time);
  return new Date(date.getTime() - 60_000 * date.getTimezoneOffset()).toISOString().slice(0, 19).split("T");
}

/**
 * Omits today's date if `isLive`. A saved report always has the date, because it may be opened on any day.
 * @type {(time: Time | number, isLive: boolean) => string}
 */
export function formatTime(time, isLive) {
  const [date, timeOfDay] = splitLocalTime(time);
  return isLive && date === splitLocalTime(Date.now())[0] ? timeOfDay : `${date} ${timeOfDay}`;
}

/** @type {(time: Time) => string} */
export const formatTimeZone = (time) =>
  TIME_ZONE_FORMAT.formatToParts(new Date(time)).find((part) => part.type === "timeZoneName")?.value ?? "";

/** @type {<T>(items: T[], getValue: (item: T) => number) => number} */
export const sumBy = (items, getValue) => items.reduce((sum, item) => sum + getValue(item), 0);
