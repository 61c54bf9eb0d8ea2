// The timeline. It holds only what is on screen, and redraws that at once while it asks for more.

import { useEffect, useMemo, useState } from "preact/hooks";
import type { Times, Track } from "../answers";
import { useAnswer } from "../ask";
import { Canvas } from "../parts/canvas";
import { followDrag, reveal, useBox, useKeys } from "../parts/input";
import { Busy, Empty, Loaded, Search, type ViewProps } from "../parts/panels";
import { go, textOf, timesOf, whole } from "../state";
import { clamp } from "../units";
import { choose, onKey, sliceQuestion, targetAt, timeAt } from "./choice";
import { drawRuler, drawTracks, RULER, type Scene } from "./draw";
import { bandsBetween, bandsOf, crowdsOf, ROW, rowTop, windowQuestion } from "./layout";
import { move, onScreen, onWheel, useHeldKeys } from "./moves";
import { Hover, Name, SliceDetails } from "./panels";
import { unpack } from "./rows";

/** The width of the tracks' names, as in the style sheet. */
const NAMES = 220;

function Timeline({ tracks, about, state }: ViewProps & { tracks: Track[] }) {
  const box = useBox();
  const { height, top } = box;
  const width = Math.max(box.width - NAMES, 0);
  const [collapsed, setCollapsed] = useState(() => crowdsOf(tracks));
  const [pointer, setPointer] = useState<{ x: number; y: number; at: PointerEvent }>();
  const [dragged, setDragged] = useState<Times>();
  const bands = useMemo(() => bandsOf(tracks, collapsed), [tracks, collapsed]);
  const bottom = bands.reduce((sum, band) => sum + band.height, 0);
  const times = onScreen(about);
  const shown = useAnswer(
    "window",
    width ? windowQuestion(bands, times, { width, height, top }) : null,
  );
  const contents = useMemo(() => unpack(shown.answer), [shown.answer]);
  const slice = useAnswer("span", sliceQuestion(state));
  const { from = 0, to = 1, pixels = 1 } = shown.asked ?? {};
  const scene: Scene = {
    ...{ width, height, top, times, bands, contents },
    extent: about,
    bucket: (+to - +from) / +pixels,
    range: dragged ?? timesOf(state.range),
    mark: timesOf(state.mark),
    search: state.search,
    chosen: slice.answer
      ? { track: Number(slice.asked?.track), row: Number(slice.asked?.row), details: slice.answer }
      : undefined,
  };

  useHeldKeys(about, () => (pointer ? pointer.x / width : 0.5));
  useKeys(({ key }) => onKey(scene, key));
  // The details take room from the tracks, and may cover the slice that they describe.
  useEffect(() => {
    const band = bands.find(({ id }) => id === scene.chosen?.track);
    const y = band && rowTop(band, scene.chosen?.row ?? 0);
    if (y !== undefined) reveal(box, y - ROW, y + 2 * ROW);
  }, [slice.answer]);

  const onPointerDown = (down: PointerEvent, isOnTracks: boolean) => {
    const { offsetX: x, offsetY: y, shiftKey: pans } = down;
    const range = (dx: number) => {
      const ends = [x, clamp(x + dx, 0, width)].map((end) => timeAt(scene, end));
      return whole({ from: Math.min(...ends), to: Math.max(...ends) });
    };
    let panned = 0;
    followDrag(down, {
      move: (dx, dy) => {
        if (!pans) return setDragged(range(dx));
        move(about, 1, 0, (panned - dx) / width);
        box.ref.current?.scrollTo(0, top - dy);
        panned = dx;
      },
      end: (dx) => {
        setDragged(undefined);
        if (!pans && dx !== 0) go({ range: textOf(range(dx)), mark: "", at: "" });
      },
      click: () => isOnTracks && choose(scene, targetAt(scene, x, y)),
    });
  };
  const toggle = (group: string) => {
    const next = new Set(collapsed);
    if (!next.delete(group)) next.add(group);
    setCollapsed(next);
  };

  const inputs = [state, dragged, contents, bands, top, slice.answer];
  return (
    <>
      <Busy reply={shown} />
      <Busy reply={slice} />
      <div class="ruler">
        <Search state={state} what="slices" />
        <Canvas
          {...{ width, inputs }}
          height={RULER}
          draw={(pen, inks) => drawRuler(pen, inks, scene)}
          onPointerDown={(down) => onPointerDown(down, false)}
          onWheel={(event) => onWheel(event, about, width, false)}
        />
      </div>
      {shown.error && (
        <p class="warning" role="alert">
          {shown.error}
        </p>
      )}
      <div class="scroller" ref={box.ref}>
        <div style={{ height: `${Math.max(bottom, height)}px` }}>
          <Canvas
            {...{ width, height, inputs }}
            aria-label="Tracks. W, A, S and D zoom and pan, and arrow keys select."
            tabindex={0}
            draw={(pen, inks) => drawTracks(pen, inks, scene)}
            onPointerDown={(down) => onPointerDown(down, true)}
            onPointerMove={(at) => setPointer({ x: at.offsetX, y: at.offsetY, at })}
            onPointerLeave={() => setPointer(undefined)}
            onWheel={(event) => onWheel(event, about, width, bottom > height)}
          />
          {bandsBetween(bands, top, top + height).map((band) => (
            <Name
              key={band.id}
              band={band}
              isOpen={!collapsed.has(band.group)}
              onToggle={() => toggle(band.group)}
            />
          ))}
        </div>
      </div>
      {pointer && !dragged && (
        <Hover scene={scene} target={targetAt(scene, pointer.x, pointer.y)} at={pointer.at} />
      )}
      {slice.answer && <SliceDetails details={slice.answer} />}
    </>
  );
}

export function TimelineView({ about, state }: ViewProps) {
  const advice =
    "`emberline record -- PROGRAM` keeps the time of every event. Folded stacks and pprof files have none.";
  return (
    <Loaded reply={useAnswer("tracks")}>
      {(tracks) =>
        tracks.length === 0 || about.from >= about.to ? (
          <Empty what="timed events" advice={advice} state={{}} />
        ) : (
          <Timeline tracks={tracks} about={about} state={state} />
        )
      }
    </Loaded>
  );
}
