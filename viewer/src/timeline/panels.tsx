// The timeline's text: the tracks' names, the tooltip, and the details of the chosen slice.

import type { Details, Track } from "../answers";
import { type Fact, Facts, factsOf, type Point, Stack, Tooltip } from "../parts/panels";
import { valuesAt } from "../parts/steps";
import { go } from "../state";
import { count, duration, moment, percent, quantity } from "../units";
import type { Target } from "./choice";
import type { Scene } from "./draw";
import type { Band } from "./layout";

function noteOf(track: Track): string {
  if (track.kind === "curve") return `up to ${quantity(track.high, track.unit)}`;
  if (track.kind === "samples") return "samples";
  return track.crowded ? "so many overlap that some share a row" : "";
}

export function Name(props: { band: Band; isOpen: boolean; onToggle(): void }) {
  const { top, height, group, track } = props.band;
  const style = { top: `${top}px`, height: `${height}px` };
  return track ? (
    <div class={`track ${track.kind}`} style={style} title={`${track.name} ${noteOf(track)}`}>
      <span>{track.name}</span> <small>{noteOf(track)}</small>
    </div>
  ) : (
    <button
      type="button"
      class="group"
      style={style}
      aria-expanded={props.isOpen}
      onClick={props.onToggle}
    >
      {group}
    </button>
  );
}

function describe(
  scene: Scene,
  { band: { track, id }, item, time }: Target,
): [string, Fact[]] | undefined {
  if (track?.kind === "curve") {
    const values = valuesAt(scene.contents.get(id)?.steps ?? [], time);
    if (!values || time > track.end) return undefined;
    const facts: Fact[] = [["value", quantity(values.value, track.unit)]];
    if (values.high > values.value) facts.push(["highest", quantity(values.high, track.unit)]);
    return [track.name, facts];
  }
  if (!item) return undefined;
  const length = item.to - item.from;
  const isSampled = track?.kind === "samples";
  if (item.count === 1)
    return [item.name, [[isSampled ? "one sample" : "duration", duration(length)]]];
  return [
    `${count(item.count)} ${isSampled ? "samples" : "slices"}; click to zoom in`,
    [
      [isSampled ? "one is in" : "longest", item.name],
      ["busy", `${percent(Math.min(item.busy, length), length)} of ${duration(length)}`],
    ],
  ];
}

export function Hover({ scene, target, at }: { scene: Scene; target?: Target; at: Point }) {
  const [title, facts] = (target && describe(scene, target)) ?? [];
  return facts ? (
    <Tooltip at={at}>
      <b>{title}</b>
      <Facts facts={facts} />
    </Tooltip>
  ) : null;
}

export function SliceDetails({ details }: { details: Details }) {
  const { name, from, facts, launch, stack } = details;
  const times: Fact[] = [["start", moment(from, 1)]];
  if (launch) times.push(["launched", moment(launch.at, 1)]);
  return (
    <section class="details" aria-label="Selected slice">
      <div class="scrolling">
        <h2 class="whole-name" title={name}>
          {name}
        </h2>
        <Facts facts={[...times, ...factsOf(facts, facts.rows[0])]} />
      </div>
      <Stack frames={stack} />
      <button type="button" aria-label="Close" onClick={() => go({ slice: "" })}>
        ✕
      </button>
    </section>
  );
}
