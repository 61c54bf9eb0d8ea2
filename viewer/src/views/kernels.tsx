// Kernels and ranges: the table, one of them in full, and the plot of their throughputs.

import type { Sheet } from "../answers";
import { isStandalone, useAnswer } from "../ask";
import { Chart } from "../parts/chart";
import {
  Card,
  Empty,
  Facts,
  factsOf,
  Loaded,
  matches,
  Search,
  type ViewProps,
} from "../parts/panels";
import { type Column, Table } from "../parts/table";
import { amend, go, inFlame, link, rangeOf, type State } from "../state";
import { colourOf } from "../theme";
import { count } from "../units";

type Row = Sheet["rows"][number];

const nameOf = (row: Row) => String(row[0]?.[0]);

function cellOf({ columns }: Sheet, row: Row, name: string) {
  return row[columns.findIndex((column) => column.name === name)];
}

function columnsOf({ columns }: Sheet): Column<Row>[] {
  const all = columns.map(({ name, heading }, index): Column<Row> => {
    const bar = (row: Row) => Number(row[index]?.[0] ?? 0);
    return {
      heading,
      isName: index === 0,
      value: (row) => row[index]?.[0],
      show: (row) => row[index]?.[1],
      bar: name === "share" || name === "occupancy" ? bar : undefined,
    };
  });
  return all.filter(({ heading }) => heading);
}

function Throughputs({ table, rows, chosen }: { table: Sheet; rows: Row[]; chosen?: Row }) {
  const points = rows.flatMap((row) => {
    const [memory, compute, share] = ["memory-throughput", "compute-throughput", "share"].map(
      (name) => cellOf(table, row, name),
    );
    return memory && compute ? [{ row, memory, compute, share: Number(share?.[0]) }] : [];
  });
  const title = "Compute against memory throughput";
  if (points.length === 0) {
    return (
      <Card title={title}>
        <p class="hint">
          Record with <code>emberline record --counters</code> to see whether memory or arithmetic
          limits each kernel.
        </p>
      </Card>
    );
  }
  const high = Math.max(100, ...points.flatMap((one) => [+one.memory[0], +one.compute[0]]));
  return (
    <Card title={title} note="% of peak; area is time">
      <Chart
        label={title}
        across={{ from: 0, to: high }}
        tick={(at) => `${at}%`}
        high={high}
        unit="percent"
      >
        {({ x, y }) => (
          <>
            <path class="cursor" d={`M${x(0)} ${y(0)}L${x(high)} ${y(high)}`} />
            <text class="grid" x={x(0) + 8} y={y(high) + 16}>
              ↑ compute
            </text>
            <text class="grid" x={x(high)} y={y(0) - 8} text-anchor="end">
              memory →
            </text>
            {points.map(({ row, memory, compute, share }) => (
              // biome-ignore lint/a11y/noStaticElementInteractions: the table has the same choices
              <circle
                key={nameOf(row)}
                class={row === chosen ? "chosen" : undefined}
                cx={x(+memory[0])}
                cy={y(+compute[0])}
                r={Math.max(3.5, 26 * Math.sqrt(share))}
                fill={colourOf(nameOf(row))}
                onClick={() => go({ kernel: nameOf(row) })}
              >
                <title>{`${row[0]?.[1]}\nmemory ${memory[1]}, compute ${compute[1]}`}</title>
              </circle>
            ))}
          </>
        )}
      </Chart>
    </Card>
  );
}

function Chosen({ table, row }: { table: Sheet; row: Row }) {
  const isKernel = cellOf(table, row, "kind")?.[0] === "kernel";
  const ownName = isKernel ? nameOf(row) : (nameOf(row).split("/").at(-1) ?? "");
  const links = (
    <>
      <a href={link(inFlame("gpu-time", ownName))}>Who launches it</a>
      {!isStandalone && <a href={link({ view: "timeline", search: ownName })}>In the timeline</a>}
    </>
  );
  return (
    <Card title="Details" note={links}>
      <div class="scrolling">
        <p class="whole-name">{nameOf(row)}</p>
        <Facts facts={factsOf(table, row).slice(1)} />
      </div>
    </Card>
  );
}

function Kernels({ table, all, state }: { table: Sheet; all: number; state: State }) {
  const rows = table.rows.filter((row) => matches(nameOf(row), state.search));
  const chosen = rows.find((row) => nameOf(row) === state.kernel) ?? rows[0];
  const hasEstimates = rows.some((row) => cellOf(table, row, "estimated")?.[1]);
  const note = (
    <>
      {rows.length < all && `${count(rows.length)} of `}
      {count(all)}
      {hasEstimates && "; ~ marks an estimate"} <Search state={state} what="names" />
    </>
  );
  return (
    <div class="cards filling">
      <Card title="Kernels and ranges" note={note}>
        <Table
          columns={columnsOf(table)}
          rows={rows}
          sort={state.sort ?? "-self"}
          onSort={(sort) => amend({ sort })}
          onChoose={(row) => go({ kernel: nameOf(row) })}
          isChosen={(row) => row === chosen}
        />
      </Card>
      <div class="columns lead">
        {chosen && <Chosen table={table} row={chosen} />}
        <Throughputs table={table} rows={rows} chosen={chosen} />
      </div>
    </div>
  );
}

export function KernelsView({ state }: ViewProps) {
  const advice =
    "`emberline record -- PROGRAM` records the GPU work of programs that use Vulkan, CUDA or ROCm.";
  return (
    <Loaded reply={useAnswer("kernels", { ...rangeOf(state) })}>
      {({ count, table }) =>
        count === 0 ? (
          <Empty what="GPU work" advice={advice} state={state} />
        ) : (
          <Kernels table={table} all={count} state={state} />
        )
      }
    </Loaded>
  );
}
