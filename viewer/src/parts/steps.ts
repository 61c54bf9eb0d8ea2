// Curves, which come as a flat list: for each step its time, its highest value and its last.

import { partitionPoint } from "../units";
import type { Scales } from "./chart";

/** The outline of the area under a curve from `from` to `to`, for SVG or a canvas. */
export function outline(steps: number[], from: number, to: number, { x, y }: Scales): string {
  const across = (time: number) => x(Math.min(Math.max(time, from), to)).toFixed(1);
  const up = (value = 0) => y(Math.max(value, 0)).toFixed(1);
  const first = Math.max(stepAt(steps, from), 0);
  let path = `M${across(steps[first] ?? to)} ${up(0)}`;
  for (let at = first; (steps[at] ?? Infinity) <= to; at += 3) {
    const time = steps[at] ?? 0;
    const peak = time < from ? "" : `V${up(steps[at + 1])}`;
    path += `H${across(time)}${peak}V${up(steps[at + 2])}`;
  }
  return `${path}H${across(to)}V${up(0)}`;
}

/** The position in the list of the step in force at `time`. Negative before the first. */
function stepAt(steps: number[], time: number): number {
  return 3 * (partitionPoint(steps.length / 3, (index) => (steps[3 * index] ?? 0) <= time) - 1);
}

export function valuesAt(steps: number[], time: number) {
  const at = stepAt(steps, time);
  return at < 0 ? undefined : { high: steps[at + 1] ?? 0, value: steps[at + 2] ?? 0 };
}
