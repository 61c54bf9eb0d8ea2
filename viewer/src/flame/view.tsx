// The flame graph's view: its controls, the graph, and the tables under it.

import { useMemo } from "preact/hooks";
import type { Flame, Metric } from "../answers";
import { isStandalone, type Question, useAnswer } from "../ask";
import { useKeys } from "../parts/input";
import { Empty, Legend, Loaded, matches, Search, type ViewProps } from "../parts/panels";
import { go, rangeOf, type State } from "../state";
import { percent, quantity } from "../units";
import { Functions } from "./functions";
import { Graph } from "./graph";
import { fillOfHue, GREW, KINDS, type Layout, layOut, matchedValue, SHRANK } from "./layout";

const GROUPINGS = ["function", "line", "address"];

type Switch = "inverted" | "swapped" | "python";

const flip = (state: State, name: Switch) =>
  go({ [name]: state[name] ? "" : "1", zoom: name === "swapped" ? state.zoom : "" });

function legendOf({ nodes }: Layout, isDifferential: boolean): [string, string][] {
  if (isDifferential) {
    return [
      [GREW, "more than the baseline"],
      [SHRANK, "less"],
    ];
  }
  const present = Object.entries(KINDS).filter(([name]) =>
    nodes.some(({ label }) => label.kind === name),
  );
  return present.map(([, [hue, name]]) => [fillOfHue(hue), name]);
}

function Picture({ flame, asked, about, state }: ViewProps & { flame: Flame; asked: Question }) {
  const layout = useMemo(
    () => layOut(flame, asked.metric, Boolean(asked.swapped)),
    [flame, asked.metric],
  );
  // The nodes at hand give a zoom at once, and the server's answer then fills in the narrow ones.
  const focus = layout.byKey.get(state.zoom ?? "") ?? layout.nodes[0];
  const metric = flame.metrics.find(({ name }) => name === asked.metric);
  if (!focus || !metric) return <p class="empty">The baseline has none of this metric.</p>;
  const share = (value: number) =>
    `${quantity(value, metric.unit)} (${percent(value, metric.total)})`;
  const matched = () =>
    flame.matched !== null && asked.search === state.search
      ? share(flame.matched)
      : `at least ${share(matchedValue(layout, ({ name }) => matches(name, state.search)))}`;
  return (
    <section class="card graph">
      <Graph
        layout={layout}
        focus={focus}
        metrics={flame.metrics}
        metric={metric}
        search={state.search}
      />
      <p class="status">
        {focus.parent && (
          <button type="button" onClick={() => go({ zoom: "" })}>
            Zoom out
          </button>
        )}
        <output>
          {share(focus.value)} in view{state.search && `; ${matched()} under matches`}
        </output>
        <Legend entries={legendOf(layout, about.baseline !== null)} />
      </p>
    </section>
  );
}

function Controlled({ metrics, by, ...view }: ViewProps & { metrics: Metric[]; by: string }) {
  const { about, state } = view;
  const metric = metrics.find(({ name }) => name === state.metric) ?? (metrics[0] as Metric);
  const question = { ...rangeOf(state), metric: metric.name, by, python: Boolean(state.python) };
  const reply = useAnswer("flame", {
    ...question,
    inverted: Boolean(state.inverted),
    swapped: Boolean(state.swapped && about.baseline),
    zoom: state.zoom || undefined,
    search: (!isStandalone && state.search) || undefined,
    pixels: Math.ceil(innerWidth / 100) * 100,
  });
  useKeys(({ key }) => {
    if (key === "i") flip(state, "inverted");
    if (key === "Escape") go({ zoom: "" });
    return key === "i";
  });
  const toggle = (name: Switch, text: string) => (
    <button type="button" aria-pressed={Boolean(state[name])} onClick={() => flip(state, name)}>
      {text}
    </button>
  );
  return (
    <div class="cards filling">
      <div class="toolbar">
        <select
          aria-label="Metric"
          value={metric.name}
          onChange={({ currentTarget }) => go({ metric: currentTarget.value })}
        >
          {metrics.map(({ name, total, unit }) => (
            <option key={name} value={name}>
              {name} · {quantity(total, unit)}
            </option>
          ))}
        </select>
        <span class="switch">
          {GROUPINGS.map((name) => (
            <button
              type="button"
              key={name}
              aria-pressed={name === by}
              onClick={() => go({ by: name, zoom: "", function: "" })}
            >
              By {name}
            </button>
          ))}
        </span>
        {toggle("inverted", "Inverted")}
        {about.hasPython && !isStandalone && toggle("python", "Hide native frames")}
        {about.baseline !== null && toggle("swapped", "Baseline's widths")}
        {state.metric && state.metric !== metric.name && (
          <span class="hint">There is no {state.metric} here.</span>
        )}
        <Search state={state} what="functions" />
      </div>
      <Loaded reply={reply}>
        {(flame) => <Picture flame={flame} asked={reply.asked ?? {}} {...view} />}
      </Loaded>
      <Functions
        question={question}
        metric={metric}
        state={state}
        isDifferential={about.baseline !== null}
      />
    </div>
  );
}

export function FlameView({ about, state }: ViewProps) {
  const by = GROUPINGS.find((name) => name === state.by) ?? "function";
  const advice =
    "`emberline record -- PROGRAM` samples a program that runs for some milliseconds or more.";
  return (
    <Loaded reply={useAnswer("metrics", { ...rangeOf(state), by, python: Boolean(state.python) })}>
      {(metrics) =>
        metrics.length === 0 ? (
          <Empty what="stacks" advice={advice} state={state} />
        ) : (
          <Controlled metrics={metrics} by={by} about={about} state={state} />
        )
      }
    </Loaded>
  );
}
