// Live bytes over time, and the lines that held them at the peak or at any moment.

import { useState } from "preact/hooks";
import type { Holder, Memory } from "../answers";
import { isStandalone, useAnswer } from "../ask";
import { Chart } from "../parts/chart";
import { Card, Empty, Facts, Loaded, Stack, type ViewProps } from "../parts/panels";
import { outline, valuesAt } from "../parts/steps";
import { type Column, Table } from "../parts/table";
import { go, inFlame, integer, link, rangeOf, textOf } from "../state";
import { bytes, count, moment, percent, sourceOf } from "../units";

type Held = NonNullable<Memory["held"]>;

function LiveBytes({ memory, held }: { memory: Memory; held: Held }) {
  const { from, to } = memory;
  const { steps = [], kind } = memory.pools[memory.pool] ?? {};
  const describe = (time: number) => (
    <Facts facts={[[moment(time, (to - from) / 1000), bytes(valuesAt(steps, time)?.value ?? 0)]]} />
  );
  const pools = memory.pools.map(({ name }, index) => (
    <button
      type="button"
      key={name}
      aria-pressed={index === memory.pool}
      onClick={() => go({ pool: name })}
    >
      {name}
    </button>
  ));
  const note = (
    <>
      {isStandalone ? kind : <span class="switch">{pools}</span>}
      {!isStandalone && "Click to see who held them, drag to select a time."}
      <a href={link(inFlame(`${kind}-peak`))}>Flame graph of the peak</a>
    </>
  );
  return (
    <Card title="Live bytes" note={note}>
      <Chart
        label="Live bytes over time"
        across={memory}
        tick={moment}
        high={1.05 * Math.max(...steps.filter((_, index) => index % 3 === 1), 1)}
        unit="bytes"
        step={(to - from) / 100}
        describe={describe}
        onChoose={isStandalone ? undefined : (time) => go({ at: time.toFixed() })}
        onRange={isStandalone ? undefined : (range) => go({ range: textOf(range), at: "" })}
      >
        {({ x, y }) => (
          <>
            <path class="area" d={outline(steps, from, to, { x, y })} />
            <path class="marker" d={`M${x(held.at)} ${y(0)}V0`} />
            <circle class="marker" cx={x(held.at)} cy={y(held.bytes)} r={4} />
          </>
        )}
      </Chart>
    </Card>
  );
}

function Holders({ held, when, isPeak }: { held: Held; when: string; isPeak: boolean }) {
  const placeOf = (holder: Holder) => `${holder.function} ${holder.file}:${holder.line}`;
  const [place, setPlace] = useState("");
  const chosen = held.holders.find((holder) => placeOf(holder) === place) ?? held.holders[0];
  const columns: Column<Holder>[] = [
    { heading: "function", isName: true, value: (holder) => holder.function },
    { heading: "line", value: sourceOf },
    { heading: "held", value: (holder) => holder.bytes, show: (holder) => bytes(holder.bytes) },
    {
      heading: "share",
      value: (holder) => holder.bytes,
      show: (holder) => percent(holder.bytes, held.bytes),
      bar: (holder) => holder.bytes / held.bytes,
    },
  ];
  const note = (
    <>
      {bytes(held.bytes)} at {when}
      {held.count > held.holders.length &&
        `; the top ${held.holders.length} of ${count(held.count)}`}
      {!isPeak && <a href={link({ at: "" })}>Go to the peak</a>}
    </>
  );
  return (
    <div class="columns lead">
      <Card title={isPeak ? "Held at the peak" : "Held at that moment"} note={note}>
        <Table
          columns={columns}
          rows={held.holders}
          onChoose={(holder) => setPlace(placeOf(holder))}
          isChosen={(holder) => holder === chosen}
        />
      </Card>
      {chosen && (
        <Card title="Its heaviest stack" note={bytes(chosen.stackBytes)}>
          <Stack frames={chosen.stack} />
        </Card>
      )}
    </div>
  );
}

export function MemoryView({ state }: ViewProps) {
  const advice =
    "`emberline record --heap -- PROGRAM` tracks the heap. GPU memory is always tracked.";

  const question = { ...rangeOf(state), pool: state.pool, at: integer(state.at) };
  const reply = useAnswer("memory", question);
  return (
    <Loaded reply={reply}>
      {(memory) =>
        memory.held ? (
          <div class="cards filling">
            <LiveBytes memory={memory} held={memory.held} />
            <Holders
              held={memory.held}
              when={moment(memory.held.at, (memory.to - memory.from) / 1000)}
              isPeak={isStandalone || reply.asked?.at === undefined}
            />
          </div>
        ) : (
          <Empty what="tracked memory" advice={advice} state={state} />
        )
      }
    </Loaded>
  );
}
