// Figures as people read them.

const WHOLE = new Intl.NumberFormat("en");
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const THREE_DIGITS = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const whole = (count: number): string => WHOLE.format(count);
export const short = (value: number): string => SHORT.format(value);

export function counted(count: number, noun: string): string {
  return `${whole(count)} ${count === 1 ? noun : plural(noun)}`;
}

export function plural(noun: string): string {
  return noun.endsWith("x") ? `${noun}es` : `${noun.replace(/y$/, "ie")}s`;
}

export function capitalized(text: string): string {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

export function bytes(count: number): string {
  const units = ["B", "kB", "MB", "GB", "TB"];
  const power = Math.min(Math.floor(Math.log10(Math.max(count, 1)) / 3), units.length - 1);
  return `${THREE_DIGITS.format(count / 1000 ** power)} ${units[power] ?? ""}`;
}

export function duration(seconds: number): string {
  if (seconds < 1) return `${THREE_DIGITS.format(Math.round(Math.max(seconds, 0) * 1e5) / 100)} ms`;
  if (seconds < 120) return `${THREE_DIGITS.format(seconds)} s`;
  if (seconds < 7200) return `${whole(Math.round(seconds / 60))} min`;
  return `${THREE_DIGITS.format(seconds / 3600)} h`;
}

export function percent(part: number): string {
  return `${Math.floor(part * 100)}%`;
}

export function timeOfDay(milliseconds: number): string {
  return new Date(milliseconds).toLocaleTimeString("en-GB");
}
