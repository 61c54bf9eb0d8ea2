// Paints slices. Each row is filled in as a strip one pixel high and then stretched, since a call to
// the canvas for each of 50,000 slices would take several frames and much memory.

import { type Pen, writeFitted } from "../parts/canvas";
import { matches } from "../parts/panels";
import { colourOf, DIMMED, ON_FILL } from "../theme";
import type { Scene } from "./draw";
import { ROW } from "./layout";
import type { Row } from "./rows";

export interface Line {
  items: Row;
  y: number;
  isSampled: boolean;
}

const LEAST_LABEL = 24;

const strips = document
  .createElement("canvas")
  .getContext("2d", { willReadFrequently: true }) as Pen;
let image = new ImageData(1, 1);
const known = new Map<string, number>();

/** As a pixel of an image, with no opacity yet. */
function pixelOf(colour: string): number {
  if (!known.has(colour)) {
    // The canvas gives any colour back as `#rrggbb`.
    strips.fillStyle = colour;
    const bytes = (strips.fillStyle.match(/\w\w/g) ?? []).reverse();
    known.set(colour, Number.parseInt(bytes.join(""), 16));
  }
  return known.get(colour) as number;
}

/** A long name comes shortened, with `…` for each part left out. Its whole must still find it. */
function isFound(name: string, search = ""): boolean {
  if (matches(name, search)) return true;
  const whole = search.replaceAll("(anonymous namespace)::", "");
  return name.includes("…") && name.split("…").every((part) => whole.includes(part));
}

type Label = [text: string, left: number, right: number, y: number];

function fillStrip(
  strip: Uint32Array,
  scene: Scene,
  { items, y, isSampled }: Line,
  labels: Label[],
) {
  const { times, bucket, search } = scene;
  const [scale, sharpness] = [strip.length / (times.to - times.from), strip.length / scene.width];
  const colours = new Int32Array(items.names.length);
  let [labelled, start, end] = [-1, 0, 0];
  const finishLabel = () => {
    if (end - start > LEAST_LABEL * sharpness) {
      labels.push([items.names[labelled] ?? "", start / sharpness, end / sharpness, y]);
    }
  };
  for (
    let at = Math.max(items.upTo(times.from) - 1, 0), last = items.upTo(times.to);
    at < last;
    at++
  ) {
    const from = items.from(at);
    const to = items.to(at);
    if (to < times.from) continue;
    const name = items.name(at);
    const left = Math.max(Math.round((from - times.from) * scale), 0);
    const right = Math.max(
      Math.min(Math.round((to - times.from) * scale), strip.length + 1),
      left + 1,
    );
    if (colours[name] === 0) {
      const text = items.names[name] ?? "";
      colours[name] = pixelOf(
        isFound(text, search) ? colourOf(text.replace(/:\d+\)$/, "")) : DIMMED,
      );
    }
    // What is mostly idle is paler, so that a pixel does not pass for busier than it was.
    const density = items.count(at) === 1 ? 1 : items.busy(at) / Math.max(to - from, bucket);
    const pixel = (colours[name] as number) | (Math.min(255, 100 + 190 * density) << 24);
    const gap = right - left > (isSampled ? LEAST_LABEL : 4) * sharpness ? 1 : 0;
    for (let x = left; x < right - gap && x < strip.length; x++) strip[x] = pixel;
    // Samples in a row in one function share a label.
    if (!isSampled || name !== labelled || left > end + 2) {
      finishLabel();
      labelled = name;
      start = left;
    }
    end = isSampled || items.count(at) === 1 ? right : left;
  }
  finishLabel();
}

export function drawSlices(pen: Pen, scene: Scene, lines: Line[]) {
  const { width } = pen.canvas;
  if (width === 0 || lines.length === 0) return;
  if (image.width !== width || image.height < lines.length) {
    image = new ImageData(width, lines.length);
    Object.assign(strips.canvas, { width, height: lines.length });
  }
  const [pixels, labels] = [new Uint32Array(image.data.buffer).fill(0), [] as Label[]];
  for (const [index, line] of lines.entries()) {
    fillStrip(pixels.subarray(index * width, (index + 1) * width), scene, line, labels);
  }
  strips.putImageData(image, 0, 0);
  pen.imageSmoothingEnabled = false;
  for (const [index, { y }] of lines.entries()) {
    pen.drawImage(strips.canvas, 0, index, width, 1, 0, y, scene.width, ROW - 1);
  }
  pen.fillStyle = ON_FILL;
  for (const [text, left, right, y] of labels) {
    writeFitted(pen, text, left + 5, y + ROW / 2, right - left - 8);
  }
}
