// Keys, drags and sizes.

import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";

/** Listens to the whole window for as long as the component lives. */
export function useListener<K extends keyof WindowEventMap>(
  type: K,
  listener: (event: WindowEventMap[K]) => void,
) {
  const latest = useRef(listener);
  latest.current = listener;
  useEffect(() => {
    const listen = (event: WindowEventMap[K]) => latest.current(event);
    addEventListener(type, listen);
    return () => removeEventListener(type, listen);
  }, [type]);
}

/** Shortcuts, outside fields and dialogs. `handle` says whether it took the key. */
export function useKeys(handle: (event: KeyboardEvent) => boolean) {
  useListener("keydown", (event) => {
    const isTyping = (event.target as Element).closest("input[type=search], select, dialog");
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    if (handle(event)) event.preventDefault();
  });
}

interface Drag {
  /** Distances are from where the button went down. */
  move(dx: number, dy: number): void;
  end(dx: number): void;
  click(): void;
}

/** Follows the pointer until its button comes up. A hand that hardly moved has clicked. */
export function followDrag(down: PointerEvent, drag: Drag) {
  if (down.button !== 0) return;
  const listening = new AbortController();
  const { signal } = listening;
  let hasMoved = false;
  const move = ({ clientX, clientY }: PointerEvent) => {
    hasMoved ||= Math.hypot(clientX - down.clientX, clientY - down.clientY) > 4;
    if (hasMoved) drag.move(clientX - down.clientX, clientY - down.clientY);
  };
  const up = ({ clientX }: PointerEvent) => {
    listening.abort();
    if (hasMoved) drag.end(clientX - down.clientX);
    else drag.click();
  };
  addEventListener("pointermove", move, { signal });
  addEventListener("pointerup", up, { signal });
  addEventListener("pointercancel", () => listening.abort(), { signal });
}

/** The inner size of the element that gets `ref`, and how far it is scrolled. */
export function useBox() {
  const ref = useRef<HTMLDivElement>(null);
  const [box, setBox] = useState({ width: 0, height: 0, top: 0 });
  useLayoutEffect(() => {
    const element = ref.current;
    if (!element) return;
    const measure = () =>
      setBox({ width: element.clientWidth, height: element.clientHeight, top: element.scrollTop });
    const observer = new ResizeObserver(measure);
    observer.observe(element);
    element.addEventListener("scroll", measure);
    measure();
    return () => observer.disconnect();
  }, []);
  return { ref, ...box };
}

export type Box = ReturnType<typeof useBox>;

/** Scrolls as little as brings `top` to `bottom` into sight. */
export function reveal({ ref: { current } }: Box, top: number, bottom: number) {
  if (!current) return;
  current.scrollTop = Math.min(top, Math.max(current.scrollTop, bottom - current.clientHeight));
}
