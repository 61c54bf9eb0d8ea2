// The small pieces that every view is made of.

import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import type { About, Sheet, StackFrame } from "../answers";
import type { Reply } from "../ask";
import { amend, type State } from "../state";
import { sourceOf } from "../units";

export interface ViewProps {
  about: About;
  state: State;
}

/** Text in which `this` is a command. Never for names from a profile. */
function WithCode({ text }: { text: string }) {
  return text.split("`").map((part, index) => (index % 2 ? <code key={part}>{part}</code> : part));
}

export function Busy({ reply }: { reply: Reply<unknown> }) {
  return reply.isBusy ? <div class="busy" role="progressbar" aria-label="Working" /> : null;
}

export function Loaded<T>(props: { reply: Reply<T>; children(answer: T): ComponentChildren }) {
  const { answer, error } = props.reply;
  return (
    <>
      <Busy reply={props.reply} />
      {error && (
        <p class="empty" role="alert">
          <WithCode text={error} />
        </p>
      )}
      {answer === undefined
        ? !error && <p class="empty waiting">Reading the profile…</p>
        : props.children(answer)}
    </>
  );
}

/** Says how to record for a view that has nothing to show. */
export function Empty({ what, advice, state }: { what: string; advice: string; state: State }) {
  return (
    <div class="empty">
      <h2>
        No {what} in {state.range ? "the selected time" : "this profile"}
      </h2>
      <p>
        <WithCode text={advice} />
      </p>
    </div>
  );
}

export function Card(props: {
  title: string;
  note?: ComponentChildren;
  children: ComponentChildren;
}) {
  return (
    <section class="card" aria-label={props.title}>
      <h2>
        {props.title} <small>{props.note}</small>
      </h2>
      {props.children}
    </section>
  );
}

export type Fact = [name: string, value: ComponentChildren];

export function Facts({ facts, look = "facts" }: { facts: Fact[]; look?: "facts" | "tiles" }) {
  return (
    <dl class={look}>
      {facts.map(([name, value]) => (
        <div key={name} class={typeof value === "string" && value.length > 20 ? "long" : undefined}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

export function factsOf({ columns }: Sheet, row: Sheet["rows"][number] = []): Fact[] {
  return columns.flatMap(({ name }, index): Fact[] => {
    const text = row[index]?.[1];
    return text ? [[name.replaceAll("_", " "), text]] : [];
  });
}

export function Stack({ frames }: { frames: StackFrame[] }) {
  const list = useRef<HTMLOListElement>(null);
  useLayoutEffect(() => {
    const own = list.current?.querySelector<HTMLElement>(".own");
    list.current?.scrollTo(0, (own?.offsetTop ?? 0) - list.current.clientHeight / 2);
  }, [frames]);
  return (
    <ol class="stack" ref={list} aria-label="Stack, from the innermost frame">
      {frames.map((frame, index) => (
        <li key={index} class={frame.own ? "own" : undefined} title={frame.file}>
          {frame.function} <small>{sourceOf(frame)}</small>
        </li>
      ))}
    </ol>
  );
}

export interface Point {
  clientX: number;
  clientY: number;
}

export function Tooltip({ at, children }: { at: Point; children: ComponentChildren }) {
  const ref = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    if (!ref.current) return;
    const { offsetWidth: width, offsetHeight: height, style } = ref.current;
    const beside = (pointer: number, size: number, room: number) =>
      pointer + size + 22 < room ? pointer + 14 : Math.max(4, pointer - size - 10);
    style.left = `${beside(at.clientX, width, innerWidth)}px`;
    style.top = `${beside(at.clientY, height, innerHeight)}px`;
  });
  return (
    <div class="tooltip" role="tooltip" ref={ref}>
      {children}
    </div>
  );
}

export function Search({ state, what }: { state: State; what: string }) {
  return (
    <input
      type="search"
      aria-label={`Search ${what}`}
      placeholder={`Search ${what}  ( / )`}
      value={state.search ?? ""}
      onInput={({ currentTarget }) => amend({ search: currentTarget.value })}
      onKeyDown={({ key, currentTarget }) => key === "Enter" && currentTarget.blur()}
    />
  );
}

export function matches(name: string, search = ""): boolean {
  return name.toLowerCase().includes(search.toLowerCase());
}

export function Legend({ entries }: { entries: [colour: string, text: string][] }) {
  return (
    <span class="legend">
      {entries.map(([background, text]) => (
        <span key={text}>
          <i style={{ background }} /> {text}
        </span>
      ))}
    </span>
  );
}
