// Where each track is, and what to ask the server for.

import type { Times, Track } from "../answers";
import { clamp, partitionPoint } from "../units";

export const ROW = 19;
export const PADDING = 3;
const HEADING = 24;
const CURVE = 44;

/** A group's heading, or a track. */
export interface Band {
  top: number;
  height: number;
  group: string;
  track?: Track;
  /** The track's number. */
  id: number;
  rows: number;
}

/** Beside GPU work, a crowd of threads that launch none begins folded. */
export function crowdsOf(tracks: Track[]): Set<string> {
  const MOST_TRACKS = 12;
  const withSpans = new Set(
    tracks.filter(({ kind }) => kind === "spans").map(({ group }) => group),
  );
  const isCrowd = ({ group, kind }: Track, id: number) =>
    kind === "samples" && !withSpans.has(group) && tracks[id + MOST_TRACKS]?.group === group;
  return new Set(withSpans.size > 0 ? tracks.filter(isCrowd).map(({ group }) => group) : []);
}

export function bandsOf(tracks: Track[], collapsed: Set<string>): Band[] {
  const bands: Band[] = [];
  let top = 0;
  const add = (band: Omit<Band, "top">) => {
    bands.push({ ...band, top });
    top += band.height;
  };
  tracks.forEach((track, id) => {
    const { group } = track;
    if (group !== tracks[id - 1]?.group) add({ group, id: -1 - id, rows: 0, height: HEADING });
    const rows = track.kind === "spans" ? track.rows : 1;
    const height = track.kind === "curve" ? CURVE : rows * ROW + 2 * PADDING;
    if (!collapsed.has(group)) add({ group, track, id, rows, height });
  });
  return bands;
}

export function bandsBetween(bands: Band[], top: number, bottom: number): Band[] {
  const count = (test: (band: Band) => boolean) =>
    partitionPoint(bands.length, (index) => test(bands[index] as Band));
  return bands.slice(
    count((band) => band.top + band.height <= top),
    count((band) => band.top <= bottom),
  );
}

export const rowTop = (band: Band, row: number) => band.top + PADDING + row * ROW;
export const rowAt = (band: Band, y: number) => Math.floor((y - band.top - PADDING) / ROW);

/** The server's buckets are powers of two, so this is between one and two pixels wide. */
export const bucketOf = ({ from, to }: Times, width: number) =>
  2 ** Math.max(0, Math.ceil(Math.log2((to - from) / Math.max(width, 1))));

/** A little more than is in sight, on a coarse grid, so that most small moves need no request. */
export function windowQuestion(
  bands: Band[],
  times: Times,
  box: Record<"width" | "height" | "top", number>,
) {
  const outwards = (low: number, high: number, grid: number): [number, number] => [
    (Math.floor(low / grid) - 1) * grid,
    (Math.ceil(high / grid) + 1) * grid,
  ];
  const bucket = bucketOf(times, box.width);
  const [from, to] = outwards(times.from, times.to, 64 * bucket);
  const [top, bottom] = outwards(box.top, box.top + box.height, 100);
  const rows = bandsBetween(bands, top, bottom)
    .filter(({ track }) => track)
    .map((band) => {
      const ends = [rowAt(band, top), rowAt(band, bottom) + 1].map((row) =>
        clamp(row, 0, band.rows),
      );
      return [band.id, ...ends].join(".");
    });
  return { from, to, pixels: (to - from) / bucket, rows: rows.join(",") };
}
