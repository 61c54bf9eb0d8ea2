// A canvas that is sharp on any screen, and labels that fit their boxes.

import { useLayoutEffect, useRef } from "preact/hooks";
import { type Inks, inks } from "../theme";
import { unscoped } from "../units";

export type Pen = CanvasRenderingContext2D;

type Props = Omit<preact.ComponentProps<"canvas">, "width" | "height"> & {
  width: number;
  height: number;
  draw(pen: Pen, inks: Inks): void;
  /** What the picture depends on, besides its size and the theme. */
  inputs: unknown[];
};

export function Canvas({ width, height, draw, inputs, ...rest }: Props) {
  const ref = useRef<HTMLCanvasElement>(null);
  const [scale, theme] = [devicePixelRatio, document.documentElement.dataset.theme];
  useLayoutEffect(() => {
    const pen = ref.current?.getContext("2d");
    if (!pen) return;
    const colours = inks();
    pen.setTransform(scale, 0, 0, scale, 0, 0);
    pen.clearRect(0, 0, width, height);
    pen.font = colours.font;
    pen.textBaseline = "middle";
    draw(pen, colours);
  }, [width, height, scale, theme, ...inputs]);
  const size = { width: Math.round(width * scale), height: Math.round(height * scale) };
  return (
    <canvas ref={ref} {...size} style={{ width: `${width}px`, height: `${height}px` }} {...rest} />
  );
}

const widths = new Map<string, number>();

/** Writes as much of `text` as fits. Measuring whole strings would take most of a frame's time. */
export function writeFitted(pen: Pen, text: string, x: number, y: number, room: number) {
  const ELLIPSIS = 11;
  let [used, fitting, at] = [0, 0, 0];
  for (const character of text) {
    const width = widths.get(character) ?? pen.measureText(character).width;
    widths.set(character, width);
    used += width;
    at += character.length;
    if (used + ELLIPSIS <= room) fitting = at;
    if (used > room) break;
  }
  // Colour says that a frame is on the GPU.
  const shorter = used > room ? unscoped(text).replace(/^\[gpu\] /, "") : text;
  if (used <= room) pen.fillText(text, x, y + 0.5);
  else if (shorter !== text) writeFitted(pen, shorter, x, y, room);
  else if (fitting >= 2) pen.fillText(`${text.slice(0, fitting)}…`, x, y + 0.5);
}
