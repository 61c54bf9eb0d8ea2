// What the server says. `crates/cli/src/commands/view/api` has the other side.
// Times are nanoseconds from the start of the profile.

export type Unit = "count" | "time" | "bytes" | "rate" | "percent";
export type View = "overview" | "timeline" | "flame" | "kernels" | "frames" | "memory";

export interface Times {
  from: number;
  to: number;
}

export interface Place {
  function: string;
  file: string;
  line: number;
}

export interface About extends Times {
  command: string;
  baseline: string | null;
  complete: boolean;
  hasLosses: boolean;
  hasPython: boolean;
  firstView: View;
}

export interface Finding {
  kind: string;
  text: string;
  topic: "cpu" | "kernels" | "timeline" | "frames" | "memory";
  during: { start: number; end: number } | null;
}

export interface Work {
  name: string;
  count: number;
  total_ns: number;
  from: Place;
}

export type Cost = Place & { value: number };

/** The part of `report --json` that the overview shows. */
export interface Summary {
  complete: boolean;
  duration: number;
  processes: number;
  threads: number;
  totals: Record<string, number>;
  cpu: { metric: string; total: number; functions: { function: string; self: number }[] } | null;
  blocked: Cost[];
  gpu: {
    kernels: number;
    frames: number;
    devices: { name: string; index: number; busy_ns: number; span_ns: number }[];
    work: Work[];
    waits: Work[];
  };
  memory: { pool: string; peak: number; at_peak: Cost[] }[];
  findings: Finding[];
  losses: Record<string, number>;
  notes: string[];
}

export type Track = { group: string; name: string } & (
  | { kind: "samples" }
  | { kind: "spans"; rows: number; crowded: boolean }
  | { kind: "curve"; unit: Unit; high: number; end: number }
);

export interface Shown {
  track: number;
  first: number;
  rows: number[][];
  names: string[];
  steps: number[];
}

/** A cell is a value to sort by, and its text. */
export interface Sheet {
  columns: { name: string; heading: string }[];
  rows: ([number | string, string] | null)[][];
}

export type StackFrame = Place & { own: boolean };

export interface Details extends Times {
  name: string;
  facts: Sheet;
  stack: StackFrame[];
  launch?: { at: number; track: number } | null;
}

export interface Metric {
  name: string;
  unit: Unit;
  total: number;
}

export interface Label {
  name: string;
  short: string;
  kind: "Native" | "Kernel" | "Python" | "Interpreter" | "Range" | "Gpu" | "Marker" | null;
  where: string;
  inlined: boolean;
}

export interface Flame {
  metrics: Metric[];
  labels: Label[];
  /** Lists of values follow `metrics`, and leave out the zeros at their ends. */
  nodes: [
    key: string,
    parent: number,
    label: number,
    totalsUnlessParents: number[] | null,
    own: number[],
    other: number[] | null,
  ][];
  matched: number | null;
}

export type FunctionRow = Label & {
  own: number;
  total: number;
  ownBefore?: number;
  totalBefore?: number;
};

export type Neighbour = Label & { total: number };

export interface Source {
  file: string;
  lines: { number: number; own: number; total: number; text: string | null }[];
  problem: string | null;
}

export interface Frame extends Times {
  number: number;
  of: string | null;
  interval: number;
  cpu: number;
  gpu: number | null;
  bound: "cpu" | "gpu" | "wait";
}

export interface Frames {
  count: number;
  perBar: number;
  times: Record<"cpu" | "gpu_busy", Record<"median" | "p95" | "p99" | "max", number>>;
  bars: Frame[];
  worst: { frame: Frame; growth: { range: string; time: number; usual: number }[] }[];
}

export type Holder = Place & { bytes: number; stackBytes: number; stack: StackFrame[] };

export interface Memory extends Times {
  pools: { name: string; kind: string; steps: number[] }[];
  pool: number;
  held: { at: number; bytes: number; count: number; holders: Holder[] } | null;
}

export interface Answers {
  about: About;
  summary: Summary;
  tracks: Track[];
  window: Shown[];
  span: Details | null;
  metrics: Metric[];
  flame: Flame;
  functions: { count: number; rows: FunctionRow[] };
  function: { callers: Neighbour[]; callees: Neighbour[]; source: Source | null };
  kernels: { count: number; table: Sheet };
  frames: Frames;
  memory: Memory;
}
