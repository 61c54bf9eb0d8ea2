// The time of each frame, and the worst ones.

import type { Frame, Frames, Times } from "../answers";
import { isStandalone, useAnswer } from "../ask";
import { Chart, type Scales } from "../parts/chart";
import { Card, Empty, type Fact, Facts, Legend, Loaded, type ViewProps } from "../parts/panels";
import { type Column, Table } from "../parts/table";
import { go, inTimeline, rangeOf, textOf } from "../state";
import { clamp, count, duration } from "../units";

const LIMITS = { cpu: "CPU", gpu: "GPU", wait: "waiting" };

const nameOf = ({ number, of }: Frame) => `Frame ${number}${of ? ` of ${of}` : ""}`;
const gpuText = ({ gpu }: Frame) => (gpu === null ? "none" : duration(gpu));
const open = isStandalone ? undefined : (frame?: Frame) => frame && go(inTimeline(frame));

function FrameChart({ bars }: Frames) {
  // One frame that compiles shaders would flatten all the others, so the tallest are cut and marked.
  const heights = bars.map(({ interval, gpu }) => Math.max(interval, gpu ?? 0));
  const usual = heights.toSorted((a, b) => a - b)[Math.floor(0.9 * (bars.length - 1))] ?? 0;
  const high = Math.min(Math.max(...heights), 4 * usual || Infinity);
  const cuts = ({ x, y }: Scales) =>
    heights
      .map((height, index) => (height > high ? `M${x(index + 0.5)} ${y(high) - 9}l5 7h-10z` : ""))
      .join("");
  const at = (x: number) => bars[clamp(Math.floor(x), 0, bars.length - 1)];
  const describe = (x: number) => {
    const frame = at(x);
    if (!frame) return null;
    const facts: Fact[] = [
      ["CPU", duration(frame.cpu)],
      ["GPU", gpuText(frame)],
      ["interval", duration(frame.interval)],
      ["limited by", LIMITS[frame.bound]],
    ];
    return (
      <>
        <b>{nameOf(frame)}</b>
        <Facts facts={facts} />
      </>
    );
  };
  const select = ({ from, to }: Times) => {
    const [first, last] = [at(from), at(to)];
    // A frame is selected by the moment at which it ends.
    if (first && last)
      go({ range: textOf({ from: first.from + 1, to: last.from + last.interval + 1 }) });
  };
  const path = ({ x, y }: Scales, left: number, right: number, of: (frame: Frame) => number) =>
    bars
      .map(
        (frame, index) =>
          `M${x(index + left)} ${y(0)}V${y(Math.min(of(frame), high))}H${x(index + right)}V${y(0)}`,
      )
      .join("");
  return (
    <Chart
      label="Frame times"
      across={{ from: 0, to: bars.length }}
      tick={(index) => String(bars[index]?.number ?? "")}
      high={high}
      unit="time"
      step={1}
      describe={describe}
      onChoose={(x) => open?.(at(x))}
      onRange={open && select}
    >
      {(scales) => (
        <>
          <path fill="var(--text)" d={cuts(scales)} />
          <path fill="var(--line)" d={path(scales, 0.06, 0.94, ({ interval }) => interval)} />
          <path fill="var(--cpu)" d={path(scales, 0.06, 0.5, ({ cpu }) => cpu)} />
          <path fill="var(--gpu)" d={path(scales, 0.5, 0.94, ({ gpu }) => gpu ?? 0)} />
        </>
      )}
    </Chart>
  );
}

const WORST: Column<Frames["worst"][number]>[] = [
  { heading: "frame", value: ({ frame }) => frame.number, show: ({ frame }) => nameOf(frame) },
  { heading: "CPU", value: ({ frame }) => frame.cpu, show: ({ frame }) => duration(frame.cpu) },
  {
    heading: "GPU",
    value: ({ frame }) => frame.gpu ?? undefined,
    show: ({ frame }) => gpuText(frame),
  },
  { heading: "limited by", value: ({ frame }) => LIMITS[frame.bound] },
  {
    heading: "ranges that grew",
    isName: true,
    value: ({ growth }) =>
      growth
        .map(({ range, time, usual }) => `${range} ${duration(time)} (usually ${duration(usual)})`)
        .join(", ") || "none",
  },
];

function FrameTimes(frames: Frames) {
  const { cpu, gpu_busy: gpu } = frames.times;
  const sides = Object.entries(gpu.max > 0 ? { CPU: cpu, GPU: gpu } : { CPU: cpu });
  const spreads = sides.flatMap(([side, { median, p99, max }]): Fact[] => [
    [`${side} median`, duration(median)],
    [`${side} 99th percentile`, duration(p99)],
    [`${side} worst`, duration(max)],
  ]);
  const legend: [string, string][] = [
    ["var(--cpu)", "CPU, less waits"],
    ["var(--gpu)", "GPU busy"],
    ["var(--line)", "interval"],
  ];
  const note = (
    <>
      {frames.perBar > 1 && `Each bar is the costliest of ${count(frames.perBar)} frames. `}
      {open && "Click to open a frame, drag to select some."} <Legend entries={legend} /> ▲ taller
    </>
  );
  return (
    <div class="cards filling">
      <Facts look="tiles" facts={[["Frames", count(frames.count)], ...spreads]} />
      <Card title="Frame times" note={note}>
        <FrameChart {...frames} />
      </Card>
      <Card title="Worst frames">
        <Table
          columns={WORST}
          rows={frames.worst}
          onChoose={open && (({ frame }) => open(frame))}
        />
      </Card>
    </div>
  );
}

export function FramesView({ state }: ViewProps) {
  const advice = "`emberline record -- PROGRAM` records the frames of programs that use Vulkan.";
  return (
    <Loaded reply={useAnswer("frames", { ...rangeOf(state) })}>
      {(frames) =>
        frames.count === 0 ? (
          <Empty what="frames" advice={advice} state={state} />
        ) : (
          <FrameTimes {...frames} />
        )
      }
    </Loaded>
  );
}
