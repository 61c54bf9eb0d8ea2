// Paints the ruler and the tracks.

import type { Details, Times, Track } from "../answers";
import type { Pen } from "../parts/canvas";
import { outline } from "../parts/steps";
import type { Inks } from "../theme";
import { clamp, duration, moment, ticks } from "../units";
import { type Band, bandsBetween, ROW, rowTop } from "./layout";
import type { Contents } from "./rows";
import { drawSlices, type Line } from "./slices";

export const RULER = 34;

export interface Scene {
  width: number;
  height: number;
  top: number;
  /** The time on screen, and all that there is. */
  times: Times;
  extent: Times;
  bands: Band[];
  contents: Map<number, Contents>;
  /** The width of the buckets of `contents`. */
  bucket: number;
  range?: Times;
  mark?: Times;
  search?: string;
  chosen?: { track: number; row: number; details: Details };
}

/** Kept near the canvas, since a canvas draws far coordinates wrongly. */
const xOf = ({ times, width }: Scene, time: number) =>
  clamp((width * (time - times.from)) / (times.to - times.from), -4000, width + 4000);

const gridOf = ({ times, width }: Scene) => ticks(times.from, times.to, width / 130);

function shade(pen: Pen, inks: Inks, scene: Scene, top: number, height: number) {
  const edges = (times: Times) => [xOf(scene, times.from), xOf(scene, times.to)] as const;
  if (scene.range) {
    const [left, right] = edges(scene.range);
    pen.fillStyle = inks.selection;
    pen.fillRect(left, top, right - left, height);
  }
  pen.fillStyle = inks.accent;
  for (const x of [scene.range, scene.mark].flatMap((times) => (times ? edges(times) : []))) {
    pen.fillRect(Math.round(x), top, 1, height);
  }
}

export function drawRuler(pen: Pen, inks: Inks, scene: Scene) {
  const { width, times, extent } = scene;
  const overall = (time: number) => xOf({ ...scene, times: extent }, time);
  pen.fillStyle = inks.line;
  pen.fillRect(0, 2, width, 4);
  pen.fillStyle = inks.accent;
  pen.fillRect(overall(times.from), 2, Math.max(3, overall(times.to) - overall(times.from)), 4);
  shade(pen, inks, scene, 10, RULER);
  const [left, right] = drawLength(pen, inks, scene);
  const { step, values } = gridOf(scene);
  pen.fillStyle = inks.muted;
  for (const time of values) {
    const [x, text] = [Math.round(xOf(scene, time)), moment(time, step)];
    const end = x + 8 + pen.measureText(text).width;
    if (x < right && end > left) continue;
    pen.fillRect(x, 14, 1, RULER);
    if (end < width) pen.fillText(text, x + 5, 22);
  }
}

/** Writes the length of the selected time, and gives the place that this takes. */
function drawLength(pen: Pen, inks: Inks, scene: Scene): [left: number, right: number] {
  const { from, to } = scene.range ?? scene.mark ?? { from: Infinity, to: 0 };
  if (to <= scene.times.from || from >= scene.times.to) return [-1, -1];
  const text = duration(to - from);
  const half = pen.measureText(text).width / 2 + 6;
  const middle = (Math.max(xOf(scene, from), 0) + Math.min(xOf(scene, to), scene.width)) / 2;
  pen.fillStyle = inks.accent;
  pen.fillRect(middle - half, 13, 2 * half, 17);
  pen.fillStyle = inks.panel;
  pen.fillText(text, middle - half + 6, 22);
  return [middle - half, middle + half];
}

function drawCurve(
  pen: Pen,
  inks: Inks,
  scene: Scene,
  band: Band,
  track: Track & { kind: "curve" },
) {
  const steps = scene.contents.get(band.id)?.steps ?? [];
  // The outline's sides stay out of sight, where they would look like a drop to zero.
  const margin = (scene.times.to - scene.times.from) / 100;
  const [from, to] = [scene.times.from - margin, Math.min(scene.times.to + margin, track.end)];
  if (steps.length === 0 || to < from) return;
  const high = (track.unit === "percent" ? Math.max(100, track.high) : track.high) || 1;
  const floor = band.top + band.height - 1.5 - scene.top;
  const y = (value: number) => floor - ((band.height - 6) * value) / high;
  const path = new Path2D(outline(steps, from, to, { x: (time) => xOf(scene, time), y }));
  pen.fillStyle = pen.strokeStyle = inks.curve;
  pen.globalAlpha = 0.3;
  pen.fill(path);
  pen.globalAlpha = 1;
  pen.lineWidth = 1;
  pen.stroke(path);
}

function drawChosen(pen: Pen, inks: Inks, scene: Scene) {
  const bandOf = (id?: number) => scene.bands.find((band) => band.id === id);
  const band = bandOf(scene.chosen?.track);
  if (!scene.chosen || !band) return;
  const { from, to, launch } = scene.chosen.details;
  const [x, y] = [xOf(scene, from), rowTop(band, scene.chosen.row) - scene.top];
  pen.strokeStyle = pen.fillStyle = inks.text;
  pen.lineWidth = 2;
  pen.strokeRect(x, y, Math.max(xOf(scene, to) - x, 1), ROW - 1);
  const origin = bandOf(launch?.track);
  if (!launch || !origin) return;
  const [startX, startY] = [xOf(scene, launch.at), rowTop(origin, 0) + ROW / 2 - scene.top];
  const [endY, bend] = [y + ROW / 2, Math.max(30, (x - startX) / 2)];
  pen.lineWidth = 1.5;
  pen.stroke(
    new Path2D(`M${startX} ${startY}C${startX} ${endY} ${x - bend} ${endY} ${x - 6} ${endY}`),
  );
  pen.fill(new Path2D(`M${x - 1} ${endY}l-8 -4.5v9z`));
  pen.beginPath();
  pen.arc(startX, startY, 3.5, 0, 2 * Math.PI);
  pen.fill();
}

export function drawTracks(pen: Pen, inks: Inks, scene: Scene) {
  const { width, height, top } = scene;
  const lines: Line[] = [];
  pen.fillStyle = inks.page;
  for (const time of gridOf(scene).values) pen.fillRect(Math.round(xOf(scene, time)), 0, 1, height);
  for (const band of bandsBetween(scene.bands, top, top + height)) {
    pen.fillStyle = inks.page;
    if (!band.track) pen.fillRect(0, band.top - top, width, band.height);
    pen.fillStyle = inks.line;
    pen.fillRect(0, band.top + band.height - 1 - top, width, 1);
    if (band.track?.kind === "curve") drawCurve(pen, inks, scene, band, band.track);
    scene.contents.get(band.id)?.rows.forEach((items, row) => {
      const y = rowTop(band, row) - top;
      const isSampled = band.track?.kind === "samples";
      if (y > -ROW && y < height) lines.push({ items, y, isSampled });
    });
  }
  drawSlices(pen, scene, lines);
  shade(pen, inks, scene, 0, height);
  drawChosen(pen, inks, scene);
}
