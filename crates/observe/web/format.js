// Figures as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const small = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 });
const clock = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** @param {number} value */
export function number(value) {
  if (value < 10) return small.format(value);
  return value < 100000 ? whole.format(value) : short.format(value);
}

/** @param {number} perSecond */
export function rate(perSecond) {
  return `${number(perSecond)}/s`;
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number | null | undefined} seconds */
export function time(seconds) {
  if (seconds === null || seconds === undefined) return "–";
  if (seconds < 1) return `${number(seconds * 1000)} ms`;
  if (seconds < 90) return `${number(seconds)} s`;
  return seconds < 5400 ? `${number(seconds / 60)} min` : `${number(seconds / 3600)} h`;
}

/** @param {string | number} when In RFC 3339, or in milliseconds since 1970. */
export function moment(when) {
  return clock.format(new Date(when));
}

/**
 * @template T
 * @param {T[]} items
 * @param {(item: T) => number} figure
 */
export function sum(items, figure) {
  return items.reduce((total, item) => total + figure(item), 0);
}
