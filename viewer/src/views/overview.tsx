// The report's findings, losses and costliest things, each a link to its evidence.

import type { Cost, Finding, Place, Summary, Work } from "../answers";
import { isStandalone, useAnswer } from "../ask";
import { Card, type Fact, Facts, Loaded, type ViewProps } from "../parts/panels";
import { type Column, Table } from "../parts/table";
import { inFlame, inTimeline, link, rangeOf, type State } from "../state";
import { bytes, count, duration, percent, sourceOf } from "../units";

function evidence({ topic, during, text }: Finding, summary: Summary): [State, string] {
  if (topic === "cpu") return [{ ...inFlame(summary.cpu?.metric), inverted: "1" }, "Flame graph"];
  if (topic === "frames") return [{ view: topic }, "Frames"];
  const named = summary.memory.find(({ pool }) => text.includes(` ${pool} `));
  if (topic === "memory") return [{ view: topic, at: "", pool: named?.pool }, "Memory"];
  if (topic === "kernels" || isStandalone) return [{ view: "kernels" }, "Kernels"];
  return [
    during ? inTimeline({ from: during.start, to: during.end }) : { view: topic },
    "Timeline",
  ];
}

function tiles({ totals, gpu, ...summary }: Summary): Fact[] {
  const known = (name: string, value: number | undefined, show = count): Fact[] =>
    value ? [[name, show(value)]] : [];
  const busy = gpu.devices
    .slice(0, 2)
    .map(({ index, busy_ns, span_ns }): Fact => [`GPU ${index} busy`, percent(busy_ns, span_ns)]);
  return [
    ...known("Duration", summary.duration, duration),
    ...known("CPU time", totals["cpu-time"], duration),
    ...known("GPU time", totals["gpu-time"], duration),
    ...busy,
    ...known("Kernels", gpu.kernels),
    ...known("Frames", gpu.frames),
    ...summary.memory.flatMap(({ pool, peak }) => known(`Peak of ${pool}`, peak, bytes)),
    ...known("Samples", totals.samples),
    ...known("Threads", summary.threads),
  ];
}

interface Entry {
  name: string;
  value: number;
  place?: Place;
  to: State;
}

interface Ranking {
  title: string;
  entries: Entry[];
  all: number;
  show?(value: number): string;
}

function rankings({ cpu, gpu, totals, ...summary }: Summary): Ranking[] {
  const ofWork = (to: (name: string) => State) => (work: Work) => {
    return { name: work.name, value: work.total_ns, place: work.from, to: to(work.name) };
  };
  const ofCost = (metric: string) => (cost: Cost) => {
    const { function: name, value } = cost;
    return { name, value, place: cost, to: inFlame(metric, name) };
  };
  const functions = (cpu?.functions ?? []).map(({ function: name, self }) => {
    return { name, value: self, to: inFlame(cpu?.metric, name.replace(/ \(.*\)$/, "")) };
  });
  const waitsAt = (search: string): State => ({ view: "timeline", search });
  return [
    {
      title: "GPU work",
      entries: gpu.work.map(ofWork((kernel) => ({ view: "kernels", kernel, search: "" }))),
      all: totals["gpu-time"] ?? 0,
    },
    {
      title: `Functions by ${cpu?.metric}`,
      entries: functions,
      all: cpu?.total ?? 0,
      show: cpu?.metric.endsWith("-time") ? duration : count,
    },
    ...summary.memory.map(({ pool, peak, at_peak }) => ({
      title: `Held at the peak of ${pool}`,
      entries: at_peak.map(ofCost(`${pool}-peak`)),
      all: peak,
      show: bytes,
    })),
    { title: "Waits for the GPU", entries: gpu.waits.map(ofWork(waitsAt)), all: summary.duration },
    {
      title: "Blocked threads",
      entries: summary.blocked.map(ofCost("wall-time")),
      all: totals["wall-time"] ?? 0,
    },
  ].filter(({ entries }) => entries.length > 0);
}

function Ranked({ title, entries, all, show = duration }: Ranking) {
  const columns: Column<Entry>[] = [
    {
      heading: "name",
      isName: true,
      value: ({ name }) => name,
      show: ({ name, to }) => <a href={link(to)}>{name}</a>,
    },
    { heading: "amount", value: ({ value }) => value, show: ({ value }) => show(value) },
    {
      heading: "share",
      value: ({ value }) => value,
      show: ({ value }) => percent(value, all),
      bar: ({ value }) => value / all,
    },
  ];
  if (entries.some(({ place }) => place?.file)) {
    columns.splice(1, 0, { heading: "line", value: ({ place }) => place && sourceOf(place) });
  }
  return (
    <Card title={title}>
      <Table columns={columns} rows={entries} />
    </Card>
  );
}

function Cautions({ complete, losses, notes }: Summary) {
  const lost = Object.entries(losses).filter(([, amount]) => amount > 0);
  return (
    <Card title="Losses and notes">
      <ul class="remarks">
        {!complete && (
          <li class="warning">
            The profile is incomplete: its file is cut or damaged, or the recorder was stopped.
          </li>
        )}
        {lost.map(([kind, amount]) => (
          <li key={kind} class="warning">
            {count(amount)} {kind.replaceAll("-", " ")}
          </li>
        ))}
        {complete && lost.length === 0 && <li>No loss of data was counted.</li>}
        {notes.map((note) => (
          <li key={note}>{note}</li>
        ))}
      </ul>
    </Card>
  );
}

function Findings(summary: Summary) {
  const item = (finding: Finding) => {
    const [to, view] = evidence(finding, summary);
    return (
      <li key={finding.text}>
        <a href={link(to)}>
          {finding.text} <b>{view} →</b>
        </a>
      </li>
    );
  };
  return (
    <Card title="Findings">
      <ul class="remarks">
        {summary.findings.map(item)}
        {summary.findings.length === 0 && <li>Nothing stands out.</li>}
      </ul>
    </Card>
  );
}

export function Overview({ state }: ViewProps) {
  return (
    <Loaded reply={useAnswer("summary", { ...rangeOf(state) })}>
      {(summary) => (
        <div class="cards">
          <Facts look="tiles" facts={tiles(summary)} />
          <div class="columns lead">
            <Findings {...summary} />
            <Cautions {...summary} />
          </div>
          <div class="rankings">
            {rankings(summary).map((ranking) => (
              <Ranked key={ranking.title} {...ranking} />
            ))}
          </div>
        </div>
      )}
    </Loaded>
  );
}
