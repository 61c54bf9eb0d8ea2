// Choosing a slice, by pointer and by keys.

import type { Times } from "../answers";
import { amend, go, integer, padded, type State, textOf, whole } from "../state";
import type { Scene } from "./draw";
import { type Band, bandsBetween, rowAt } from "./layout";
import type { Item } from "./rows";

export interface Target {
  band: Band;
  row: number;
  item?: Item;
  time: number;
}

export function sliceQuestion({ slice = "" }: State) {
  const [track = -1, row = -1, at] = slice.split(".").map(integer);
  return track >= 0 && row >= 0 && at !== undefined ? { track, row, at } : null;
}

export function timeAt({ times, width }: Scene, x: number): number {
  return times.from + ((times.to - times.from) * x) / width;
}

export function targetAt(scene: Scene, x: number, y: number): Target | undefined {
  const [band] = bandsBetween(scene.bands, scene.top + y, scene.top + y);
  if (!band) return undefined;
  const [row, time] = [rowAt(band, scene.top + y), timeAt(scene, x)];
  const item = scene.contents.get(band.id)?.rows[row]?.nearest(time, timeAt(scene, x + 3) - time);
  return { band, row, time, item };
}

/** Slices that are too narrow to tell apart are zoomed to instead. */
export function choose(scene: Scene, target?: Target) {
  if (!target?.item) return go({ slice: "", mark: "" });
  const { band, row, item, time } = target;
  const slice = `${band.id}.${row}.${item.from}`;
  if (item.count === 1 || scene.bucket === 1) return go({ slice });
  const half = (scene.times.to - scene.times.from) / 60;
  go({ window: textOf({ from: time - half, to: time + half }) });
}

/** The slice beside the chosen one, or the nearest above or below it. At first, the topmost. */
function neighbour(scene: Scene, key: string): Target | undefined {
  const { chosen, times } = scene;
  const rows = scene.bands.flatMap((band) =>
    (scene.contents.get(band.id)?.rows ?? []).flatMap((items, row) =>
      items.length ? [{ band, row, items }] : [],
    ),
  );
  const at = rows.findIndex(({ band, row }) => band.id === chosen?.track && row === chosen.row);
  const { from, to } = chosen?.details ?? times;
  const time = (Math.max(from, times.from) + Math.min(to, times.to)) / 2;
  const line = rows[at < 0 ? 0 : at + ({ ArrowUp: -1, ArrowDown: 1 }[key] ?? 0)];
  if (!line) return undefined;
  const { items } = line;
  let item = items.nearest(time, Infinity);
  if (at >= 0 && key === "ArrowRight") item = items.item(items.upTo(from));
  if (at >= 0 && key === "ArrowLeft") item = items.item(items.upTo(from - 1) - 1);
  return item && { ...line, item, time };
}

/** Takes the keys that act on the selection, and says whether this was one. */
export function onKey(scene: Scene, key: string): boolean {
  const chosen = scene.chosen?.details;
  if (key.startsWith("Arrow")) {
    const target = neighbour(scene, key);
    if (!target?.item) return true;
    const { band, row, item } = target;
    const half = (scene.times.to - scene.times.from) / 2;
    const isOutside = item.to < scene.times.from || item.from > scene.times.to;
    if (isOutside) amend({ window: textOf({ from: item.from - half, to: item.from + half }) });
    amend({ slice: `${band.id}.${row}.${item.from}` });
    return true;
  }
  const withLaunch = chosen && {
    from: Math.min(chosen.launch?.at ?? Infinity, chosen.from),
    to: chosen.to,
  };
  const fitted: Times | undefined = withLaunch ?? scene.range ?? scene.mark;
  const changes: Record<string, State> = {
    f: { window: fitted && textOf(padded(fitted)) },
    m: { range: textOf(whole(chosen ?? scene.times)) },
    0: { window: "" },
    Escape: chosen ? { slice: "" } : { range: "", mark: "" },
  };
  if (changes[key]) go(changes[key]);
  return key in changes;
}
