// The table of functions, and the chosen one's callers, callees and source lines.

import { useLayoutEffect, useRef } from "preact/hooks";
import type { FunctionRow, Label, Metric, Neighbour, Source } from "../answers";
import { type Question, useAnswer } from "../ask";
import { Card, Loaded, matches } from "../parts/panels";
import { type Column, Table } from "../parts/table";
import { go, type State } from "../state";
import { brief, change, count, percent, quantity, withoutFolders } from "../units";

const choose = ({ name, kind }: Label) => kind && go({ function: name });

function nameColumn<R extends Label>(heading: string): Column<R> {
  return { heading, isName: true, value: ({ name }) => name, show: ({ short }) => brief(short) };
}

function amountColumn<R>(heading: string, metric: Metric, value: (row: R) => number): Column<R> {
  const show = (row: R) => (
    <>
      {quantity(value(row), metric.unit)}{" "}
      <small class="share">{percent(value(row), metric.total)}</small>
    </>
  );
  return { heading, value, show, bar: (row) => value(row) / metric.total };
}

function functionColumns(metric: Metric, isDifferential: boolean): Column<FunctionRow>[] {
  const columns = (["own", "total"] as const).map((figure): Column<FunctionRow> => {
    const heading = figure === "own" ? "self" : figure;
    if (!isDifferential) return amountColumn(heading, metric, (row) => row[figure]);
    const before = (row: FunctionRow) => row[`${figure}Before`] ?? 0;
    return {
      heading,
      value: (row) => Math.abs(row[figure] - before(row)),
      show: (row) => change(row[figure], before(row), metric.unit),
    };
  });
  return [nameColumn("function"), ...columns];
}

function Neighbours(props: { heading: string; rows: Neighbour[]; metric: Metric }) {
  const total = amountColumn<Neighbour>("total", props.metric, (row) => row.total);
  const columns = [nameColumn<Neighbour>(props.heading), total];
  return <Table columns={columns} rows={props.rows} onChoose={choose} />;
}

function Lines({ source, metric }: { source: Source; metric: Metric }) {
  const most = Math.max(...source.lines.map(({ total }) => total));
  const box = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    const hottest = box.current?.querySelector<HTMLElement>("[aria-current=true]");
    box.current?.scrollTo(0, (hottest?.offsetTop ?? 0) - box.current.clientHeight / 2);
  }, [source]);
  return (
    <div class="source scrolling" ref={box}>
      {source.problem && <p class="hint">{source.problem}</p>}
      <table>
        <tbody>
          {source.lines.map(({ number, total, own, text }, index) => (
            <tr
              key={number}
              class={(source.lines[index - 1]?.number ?? number) < number - 1 ? "gap" : undefined}
              aria-current={total === most}
            >
              <td
                style={{ "--bar": `${(100 * total) / most}%` }}
                title={`self ${quantity(own, metric.unit)}`}
              >
                {total > 0 && quantity(total, metric.unit)}
              </td>
              <th>{number}</th>
              <td>{text}</td>
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

interface Props {
  question: Question;
  metric: Metric;
  state: State;
  isDifferential: boolean;
}

export function Functions({ question, metric, state, isDifferential }: Props) {
  const list = useAnswer("functions", { ...question, search: state.search || undefined });
  const rows = list.answer?.rows.filter(({ name }) => matches(name, state.search)) ?? [];
  const name = state.function || rows.find(({ kind }) => kind !== "Marker")?.name;
  const details = useAnswer("function", name ? { ...question, function: name } : null);
  const all = list.answer?.count ?? 0;
  const note = rows.length < all ? `${count(rows.length)} of ${count(all)}` : count(all);
  // An answer about another metric would be shown in the wrong unit.
  const current = <T extends { asked?: Question }>(reply: T) =>
    reply.asked && reply.asked.metric !== metric.name ? { isBusy: true } : reply;
  const source = details.answer?.source;
  return (
    <div class="columns functions">
      <Card title={isDifferential ? "Changes by function" : "Functions"} note={note}>
        <Loaded reply={current(list)}>
          {() => (
            <Table
              columns={functionColumns(metric, isDifferential)}
              rows={rows}
              sort="-self"
              onChoose={choose}
              isChosen={(row) => row.name === name}
            />
          )}
        </Loaded>
      </Card>
      <Card title="Calls" note={<span title={name}>{name && brief(withoutFolders(name))}</span>}>
        {name && (
          <Loaded reply={current(details)}>
            {({ callers, callees }) => (
              <div class="calls">
                <Neighbours heading="callers" rows={callers} metric={metric} />
                <Neighbours heading="callees" rows={callees} metric={metric} />
              </div>
            )}
          </Loaded>
        )}
      </Card>
      <Card title="Source" note={<span title={source?.file}>{source?.file}</span>}>
        {source && details.asked?.metric === metric.name && (
          <Lines source={source} metric={metric} />
        )}
      </Card>
    </div>
  );
}
