// Numbers as people read them, in the manner of the command line.

import type { Place, Unit } from "./answers";

function scaled(value: number, step: number, names: string[]): string {
  let [size, unit] = [Math.abs(value), 0];
  for (; size >= step - 0.5 && unit + 1 < names.length; unit++) size /= step;
  const decimals = unit === 0 || size >= 99.95 ? 0 : size >= 9.995 ? 1 : 2;
  return `${value < 0 ? "−" : ""}${size.toFixed(decimals)} ${names[unit]}`;
}

const TIME_UNITS = ["ns", "µs", "ms", "s"];

export const duration = (value: number) => scaled(value, 1000, TIME_UNITS);
export const bytes = (value: number) => scaled(value, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
export const count = (value: number) => value.toLocaleString("en", { maximumFractionDigits: 2 });
export const percent = (part: number, all: number) => `${((100 * part) / (all || 1)).toFixed(1)}%`;

export function quantity(value: number, unit: Unit): string {
  if (unit === "rate") return scaled(value, 1000, ["B/s", "kB/s", "MB/s", "GB/s", "TB/s"]);
  return unit === "percent" ? percent(value, 100) : { time: duration, bytes, count }[unit](value);
}

export function change(now: number, before: number, unit: Unit): string {
  const sign = now < before ? "−" : "+";
  const size = Math.abs(now - before);
  const share = before === 0 ? "new" : sign + percent(size, before);
  return size === 0 ? "no change" : `${sign}${quantity(size, unit)} (${share})`;
}

/** A moment, with the digits that tell it from one `step` later. */
export function moment(time: number, step: number): string {
  const unit = Math.min(3, Math.floor(Math.log10(Math.max(Math.abs(time), step, 1)) / 3));
  const decimals = Math.max(0, 3 * unit - Math.floor(Math.log10(Math.max(step, 1))));
  const digits = (time / 1000 ** unit)
    .toFixed(decimals)
    .replace(/(?<=\.(\d{3})+)(?=\d)/g, "\u202f");
  return time === 0 ? "0" : `${digits} ${TIME_UNITS[unit]}`;
}

/** At most about `most` round values from `from` to `to`, and the step between them. */
export function ticks(from: number, to: number, most: number, unit?: Unit) {
  const least = Math.max((to - from) / Math.max(most, 1), 1);
  const power = 10 ** Math.floor(Math.log10(least));
  const round = [1, 2, 5].map((digit) => digit * power).find((step) => step >= least) ?? 10 * power;
  const step = unit === "bytes" ? 2 ** Math.ceil(Math.log2(least)) : round;
  const first = Math.ceil(from / step);
  const length = Math.min(Math.floor(to / step) - first + 1, 1000);
  return { step, values: Array.from({ length }, (_, index) => (first + index) * step) };
}

/** Without its outermost namespace, which is the first thing to go where room is short. */
export const unscoped = (name: string) =>
  name.replace(/^(\[gpu\] )?(?:void )?(?:\w+|\(anonymous namespace\))::/, "$1");

/** With only its innermost namespace, if it is long. */
export function brief(name: string): string {
  const rest = unscoped(name);
  return name.length > 28 && unscoped(rest) !== rest ? brief(rest) : name;
}

export const baseName = (path: string) => path.slice(path.lastIndexOf("/") + 1);

export const withoutFolders = (text: string) => text.replace(/(^|[ (])\/\S*\//g, "$1");

export const sourceOf = ({ file, line }: Place) =>
  file && `${baseName(file)}${line ? `:${line}` : ""}`;

export const clamp = (value: number, low: number, high: number) =>
  Math.max(low, Math.min(high, value));

/** The position of the first of `length` things for which `isBefore` is false. */
export function partitionPoint(length: number, isBefore: (index: number) => boolean): number {
  let [low, high] = [0, length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (isBefore(middle)) low = middle + 1;
    else high = middle;
  }
  return low;
}
