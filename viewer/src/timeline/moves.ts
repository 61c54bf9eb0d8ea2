// Panning and zooming, by held keys and by the wheel.

import { useEffect, useRef } from "preact/hooks";
import type { Times } from "../answers";
import { useKeys, useListener } from "../parts/input";
import { amend, now, textOf, timesOf } from "../state";
import { clamp } from "../units";

const SHORTEST = 20;

/** The time on screen. It may reach a little past the profile, so that the ends can be seen. */
export function onScreen(extent: Times, wanted = timesOf(now().window) ?? extent): Times {
  const margin = (extent.to - extent.from) / 100;
  const length = clamp(wanted.to - wanted.from, SHORTEST, extent.to - extent.from + 2 * margin);
  const from = clamp(wanted.from, extent.from - margin, extent.to + margin - length);
  return { from, to: from + length };
}

/** Scales the time on screen about the fraction `anchor` of it, and pans by the fraction `pan`. */
export function move(extent: Times, scale: number, anchor: number, pan: number) {
  const { from, to } = onScreen(extent);
  const length = Math.max((to - from) * scale, SHORTEST);
  const start = from + (to - from - length) * anchor + pan * length;
  amend({ window: textOf(onScreen(extent, { from: start, to: start + length })) });
}

/** W, A, S and D, wherever the keyboard's layout has them. `anchor` is where zooming centres. */
export function useHeldKeys(extent: Times, anchor: () => number) {
  const held = useRef(new Set<string>()).current;
  const frame = useRef(0);
  const step = (seconds: number) => {
    const axis = (less: string, more: string) => Number(held.has(more)) - Number(held.has(less));
    move(
      extent,
      16 ** (axis("KeyW", "KeyS") * seconds),
      anchor(),
      1.2 * axis("KeyA", "KeyD") * seconds,
    );
  };
  const animate = (before: number) => {
    frame.current = requestAnimationFrame((time) => {
      if (held.size === 0) return;
      step(clamp((time - before) / 1000, 0, 0.1));
      animate(time);
    });
  };
  useKeys(({ code }) => {
    if (!["KeyW", "KeyA", "KeyS", "KeyD"].includes(code)) return false;
    if (!held.has(code)) {
      held.add(code);
      // A tap may be over before the next frame.
      step(0.05);
      cancelAnimationFrame(frame.current);
      animate(performance.now());
    }
    return true;
  });
  useListener("keyup", ({ code }) => held.delete(code));
  useListener("blur", () => held.clear());
  useEffect(() => () => held.clear(), []);
}

/** A plain turn of the wheel is left to scroll the tracks, if they `canScroll`. */
export function onWheel(event: WheelEvent, extent: Times, width: number, canScroll: boolean) {
  const [dx, dy] = event.shiftKey
    ? [event.deltaX || event.deltaY, 0]
    : [event.deltaX, event.deltaY];
  const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
  if (Math.abs(dx) > Math.abs(dy)) {
    move(extent, 1, 0, (dx * pixels) / width);
  } else if (event.ctrlKey || event.metaKey || !canScroll) {
    move(extent, 2 ** clamp((dy * pixels) / 250, -1, 1), event.offsetX / width, 0);
  } else {
    return;
  }
  event.preventDefault();
}
