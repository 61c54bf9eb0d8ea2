// The flame graph itself. The root is at the top, and only the rows in sight are drawn.

import { useLayoutEffect, useMemo, useState } from "preact/hooks";
import type { Metric } from "../answers";
import { Canvas, type Pen, writeFitted } from "../parts/canvas";
import { reveal, useBox, useKeys } from "../parts/input";
import { Facts, matches, type Point, Tooltip } from "../parts/panels";
import { go } from "../state";
import { DIMMED, ON_FILL } from "../theme";
import { baseName, change, percent, quantity } from "../units";
import { fillOf, type Layout, type Node, rowsUnder } from "./layout";

const ROW = 19;

interface Props {
  layout: Layout;
  focus: Node;
  metrics: Metric[];
  metric: Metric;
  search?: string;
}

function Figures({ node, metrics, metric }: Pick<Props, "metrics" | "metric"> & { node: Node }) {
  const { label, versus } = node;
  const row = ({ name, unit, total: all }: Metric, index: number) => {
    const [total = 0, own = 0] = [node.totals[index], node.own[index]];
    return total === 0 ? null : (
      <tr key={name} aria-current={name === metric.name}>
        <td>{name}</td>
        <td>{quantity(total, unit)}</td>
        <td>{percent(total, all)}</td>
        <td>{own ? quantity(own, unit) : "–"}</td>
      </tr>
    );
  };
  return (
    <>
      <b>{label.name.replace(label.where, baseName(label.where)).slice(0, 400)}</b>
      <small>{[label.where, label.inlined && "inlined"].filter(Boolean).join(", ")}</small>
      {versus && (
        <Facts
          facts={[
            ["baseline", quantity(versus.before, metric.unit)],
            ["now", quantity(versus.now, metric.unit)],
            ["change", change(versus.now, versus.before, metric.unit)],
          ]}
        />
      )}
      <table>
        <tbody>
          <tr>
            <th />
            <th>total</th>
            <th>share</th>
            <th>self</th>
          </tr>
          {metrics.map(row)}
        </tbody>
      </table>
    </>
  );
}

export function Graph({ layout, focus, metrics, metric, search }: Props) {
  const box = useBox();
  const { width, height, top } = box;
  const [pointed, setPointed] = useState<{ key: string; at?: Point }>();
  const scale = width / (focus.value || 1);
  const rows = useMemo(() => rowsUnder(focus, 0.4 / scale), [focus, scale]);
  const extent = (node: Node): [left: number, size: number] =>
    node.depth <= focus.depth
      ? [0, width]
      : [(node.start - focus.start) * scale, node.value * scale];
  // Keeps some of the callees of a deep frame in sight.
  useLayoutEffect(() => reveal(box, focus.depth * ROW, (focus.depth + 8) * ROW), [focus.key]);

  const draw = (pen: Pen) => {
    for (const node of rows.slice(Math.floor(top / ROW), Math.ceil((top + height) / ROW)).flat()) {
      const [[left, size], y] = [extent(node), node.depth * ROW - top];
      pen.globalAlpha = node.depth < focus.depth ? 0.75 : 1;
      pen.fillStyle = matches(node.label.name, search) ? fillOf(node) : DIMMED;
      pen.fillRect(left, y, size > 3 ? size - 1 : size, ROW - 1);
      pen.globalAlpha = 1;
      pen.fillStyle = ON_FILL;
      if (size > 24) writeFitted(pen, node.label.short, left + 4, y + ROW / 2, size - 8);
    }
  };
  const under = ({ offsetX, offsetY }: MouseEvent) =>
    rows[Math.floor((offsetY + top) / ROW)]?.find((node) => {
      const [left, size] = extent(node);
      return offsetX >= left && offsetX < left + size;
    });
  const choose = (node?: Node) =>
    node && go({ zoom: node.parent && node.key, function: node.label.kind ? node.label.name : "" });

  const known = layout.byKey.get(pointed?.key ?? "");
  const cursor = known && rows[known.depth]?.includes(known) ? known : undefined;
  useKeys(({ key, target }) => {
    if ((target as Element).closest("table, a, button, input")) return false;
    if (key === "Enter") choose(cursor);
    const from = cursor ?? focus;
    const row = rows[from.depth] ?? [];
    const next = {
      ArrowUp: from.parent,
      ArrowDown: rows[from.depth + 1]?.find(({ parent }) => parent === from),
      ArrowLeft: row[row.indexOf(from) - 1],
      ArrowRight: row[row.indexOf(from) + 1],
    }[key];
    if (next) {
      setPointed({ key: next.key });
      reveal(box, next.depth * ROW, (next.depth + 1) * ROW);
    }
    return key.startsWith("Arrow");
  });

  const outline = (node: Node) => {
    const [[left, size], y] = [extent(node), node.depth * ROW];
    const corner = box.ref.current?.getBoundingClientRect() ?? { left: 0, top: 0 };
    const below = { clientX: corner.left + left, clientY: corner.top + y - top + ROW / 2 };
    return (
      <>
        <div
          class="outline"
          style={{ left: `${left}px`, top: `${y}px`, width: `${size}px`, height: `${ROW - 1}px` }}
        />
        <Tooltip at={pointed?.at ?? below}>
          <Figures node={node} metrics={metrics} metric={metric} />
        </Tooltip>
      </>
    );
  };
  return (
    <div class="scroller" ref={box.ref}>
      <div style={{ height: `${Math.max(rows.length * ROW, height)}px` }}>
        <Canvas
          aria-label={`Flame graph of ${metric.name}. Arrow keys move, and Enter zooms.`}
          tabindex={0}
          width={width}
          height={height}
          draw={draw}
          inputs={[rows, top, search]}
          onPointerMove={(at) => setPointed({ key: under(at)?.key ?? "", at })}
          onPointerLeave={() => setPointed(undefined)}
          onClick={(event) => choose(under(event))}
        />
      </div>
      {cursor && outline(cursor)}
    </div>
  );
}
