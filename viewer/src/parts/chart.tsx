// Axes around a chart whose x can be pointed at, clicked, dragged over and stepped through.

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import type { Times, Unit } from "../answers";
import { clamp, quantity, ticks } from "../units";
import { followDrag, useBox } from "./input";
import { type Point, Tooltip } from "./panels";

export interface Scales {
  x(value: number): number;
  y(value: number): number;
}

interface Props {
  label: string;
  across: Times;
  /** The text under a round x. */
  tick(value: number, step: number): string;
  high: number;
  unit: Unit;
  children(scales: Scales): ComponentChildren;
  /** How far an arrow key moves the cursor. */
  step?: number;
  describe?(x: number): ComponentChildren;
  onChoose?(x: number): void;
  onRange?(range: Times): void;
}

const [LEFT, RIGHT, TOP, BOTTOM] = [72, 28, 10, 24];

export function Chart({ across, high, unit, step, describe, onChoose, onRange, ...props }: Props) {
  const { ref, width, height } = useBox();
  const [cursor, setCursor] = useState<{ x: number; at: Point }>();
  const [dragged, setDragged] = useState<Times>();
  const [room, floor] = [Math.max(width - LEFT - RIGHT, 1), height - BOTTOM];
  const length = across.to - across.from || 1;
  const x = (value: number) => LEFT + (room * (value - across.from)) / length;
  const y = (value: number) => floor - ((floor - TOP) * value) / (high || 1);
  const corner = () => ref.current?.getBoundingClientRect() ?? { left: 0, top: 0 };
  const under = (clientX: number) =>
    across.from + length * clamp((clientX - corner().left - LEFT) / room, 0, 1);

  const onPointerDown = (down: PointerEvent) => {
    const range = (dx: number) => {
      const ends = [under(down.clientX), under(down.clientX + dx)];
      return { from: Math.min(...ends), to: Math.max(...ends) };
    };
    followDrag(down, {
      move: (dx) => setDragged(onRange && range(dx)),
      end: (dx) => {
        setDragged(undefined);
        if (range(dx).from < range(dx).to) onRange?.(range(dx));
      },
      click: () => onChoose?.(under(down.clientX)),
    });
  };
  const onKeyDown = (event: KeyboardEvent) => {
    if (event.key === "Enter" && cursor) onChoose?.(cursor.x);
    const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!direction || !step || event.altKey) return;
    const moved = cursor ? cursor.x + direction * step * (event.shiftKey ? 10 : 1) : -Infinity;
    const next = clamp(moved, across.from + step / 2, across.to - step / 2);
    setCursor({ x: next, at: { clientX: corner().left + x(next), clientY: corner().top } });
  };

  const columns = ticks(across.from, across.to, room / 110);
  const band = ({ from, to }: Times) => ({
    x: x(from),
    width: x(to) - x(from),
    y: TOP,
    height: floor - TOP,
  });
  return (
    <div class="chart" ref={ref}>
      <svg
        role="application"
        aria-label={props.label}
        tabindex={step ? 0 : undefined}
        onPointerDown={onPointerDown}
        onPointerMove={(at) => describe && setCursor({ x: under(at.clientX), at })}
        onPointerLeave={() => setCursor(undefined)}
        onBlur={() => setCursor(undefined)}
        onKeyDown={onKeyDown}
      >
        {ticks(0, high, height / 44, unit).values.map((value) => (
          <g key={value} class="grid">
            <path d={`M${LEFT} ${Math.round(y(value)) + 0.5}h${room}`} />
            <text x={LEFT - 8} y={y(value) + 4} text-anchor="end">
              {value === 0 ? 0 : quantity(value, unit).replace(/\.0+\b/, "")}
            </text>
          </g>
        ))}
        {columns.values.map((value) => (
          <text key={value} class="grid" x={x(value)} y={floor + 17} text-anchor="middle">
            {props.tick(value, columns.step)}
          </text>
        ))}
        {width > 0 && props.children({ x, y })}
        {dragged && <rect class="dragged" {...band(dragged)} />}
        {cursor && <path class="cursor" d={`M${x(cursor.x)} ${TOP}V${floor}`} />}
      </svg>
      {cursor && !dragged && <Tooltip at={cursor.at}>{describe?.(cursor.x)}</Tooltip>}
    </div>
  );
}
