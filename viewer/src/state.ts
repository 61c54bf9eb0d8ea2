// Everything that the user has chosen lives in the URL's fragment, so links and Back work.

import { useEffect, useState } from "preact/hooks";
import type { Times, View } from "./answers";

export interface State {
  view?: View;
  /** The time that filters every view. Times are written `FROM..TO`. */
  range?: string;
  /** The time on screen in the timeline, and a time pointed out there. */
  window?: string;
  mark?: string;
  /** The selected slice, as `TRACK.ROW.START`. */
  slice?: string;
  search?: string;
  metric?: string;
  by?: string;
  inverted?: string;
  swapped?: string;
  python?: string;
  zoom?: string;
  function?: string;
  sort?: string;
  kernel?: string;
  pool?: string;
  at?: string;
}

const read = (): State => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

let current = read();
let notify = (_: State) => {};
let pendingWrite: number | undefined;

/** The URL of the present state with `changes`. */
export function link(changes: State = {}): string {
  const entries = Object.entries({ ...current, ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(entries as [string, string][])}`;
}

function write() {
  clearTimeout(pendingWrite);
  history.replaceState(null, "", link());
}

/** Takes a step that Back undoes. */
export function go(changes: State) {
  if (link(changes) === link()) return;
  write();
  history.pushState(null, "", link(changes));
  current = read();
  notify(current);
}

/** Changes the present step. The URL follows at a pause, since browsers ration its changes. */
export function amend(changes: State) {
  current = { ...current, ...changes };
  clearTimeout(pendingWrite);
  pendingWrite = setTimeout(write, 150);
  notify(current);
}

export const now = () => current;

/** For the root of the page alone. */
export function useRootState(): State {
  const [state, setState] = useState(current);
  notify = setState;
  useEffect(() => {
    const follow = () => {
      clearTimeout(pendingWrite);
      current = read();
      setState(current);
    };
    // A link leaves this step without telling us first.
    const beforeLink = (event: Event) => (event.target as Element).closest("a") && write();
    addEventListener("click", beforeLink, true);
    addEventListener("popstate", follow);
  }, []);
  return state;
}

export function integer(text: string | undefined): number | undefined {
  return text && Number.isSafeInteger(Number(text)) ? Number(text) : undefined;
}

export function timesOf(text: string | undefined): Times | undefined {
  const [from, to] = (text ?? "").split("..").map(Number);
  const isValid = from !== undefined && to !== undefined && from < to && to - from < 2 ** 62;
  return isValid ? { from, to } : undefined;
}

export const whole = ({ from, to }: Times) => ({ from: Math.floor(from), to: Math.ceil(to) });

export function textOf({ from, to }: Times): string {
  // Zoomed far in, a pixel is less than a nanosecond.
  const digits = to - from < 1e4 ? 2 : 0;
  return `${from.toFixed(digits)}..${to.toFixed(digits)}`;
}

/** The selected time, as part of a question. */
export function rangeOf(state: State): Partial<Times> {
  const range = timesOf(state.range);
  return range ? whole(range) : {};
}

/** `times` with a margin on each side. */
export function padded({ from, to }: Times): Times {
  const margin = Math.max((to - from) / 8, 10);
  return { from: from - margin, to: to + margin };
}

/** The changes that point `times` out in the timeline. */
export function inTimeline(times: Times): State {
  return { view: "timeline", window: textOf(padded(times)), mark: textOf(times), slice: "" };
}

/** The changes that open the flame graph of `metric`, with `search` picked out. */
export function inFlame(metric: string | undefined, search?: string): State {
  return { view: "flame", metric, search, zoom: "", function: "" };
}
