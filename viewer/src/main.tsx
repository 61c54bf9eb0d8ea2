// The page's frame: the header, and the view that the URL names.

import { render } from "preact";
import { useEffect } from "preact/hooks";
import type { About, View } from "./answers";
import { isStandalone, useAnswer } from "./ask";
import { FlameView } from "./flame/view";
import { Help } from "./parts/help";
import { useKeys } from "./parts/input";
import { Loaded, type ViewProps } from "./parts/panels";
import { go, link, type State, timesOf, useRootState } from "./state";
import { useTheme } from "./theme";
import { TimelineView } from "./timeline/view";
import { duration, moment, withoutFolders } from "./units";
import { FramesView } from "./views/frames";
import { KernelsView } from "./views/kernels";
import { MemoryView } from "./views/memory";
import { Overview } from "./views/overview";
import "./style/page.css";
import "./style/parts.css";
import "./style/views.css";
import "./style/flame.css";
import "./style/timeline.css";

const VIEWS: [View, string, (props: ViewProps) => preact.ComponentChild][] = [
  ["overview", "Overview", Overview],
  ["timeline", "Timeline", TimelineView],
  ["flame", "Flame graph", FlameView],
  ["kernels", "Kernels", KernelsView],
  ["frames", "Frames", FramesView],
  ["memory", "Memory", MemoryView],
];

function RangeChip({ state }: { state: State }) {
  const range = timesOf(state.range);
  if (!range || isStandalone) return null;
  const length = range.to - range.from;
  return (
    <button
      type="button"
      class="chip range"
      title="Show all time"
      onClick={() => go({ range: "" })}
    >
      {duration(length)} from {moment(range.from, length / 100)} ✕
    </button>
  );
}

function Page({ about }: { about: About }) {
  const state = useRootState();
  const [isDark, toggleTheme] = useTheme();
  const views = VIEWS.filter(([name]) => !isStandalone || name !== "timeline");
  const named = (view?: View) => views.find(([name]) => name === view);
  const first = isStandalone && !about.baseline ? "overview" : about.firstView;
  const [view, title, Shown] = named(state.view) ?? named(first) ?? ["overview", "", Overview];
  const command = withoutFolders([about.command, about.baseline ?? []].flat().join(" against "));
  useEffect(() => {
    document.title = `${title} · ${command.slice(0, 60)} · Emberline`;
  }, [title, command]);
  useKeys(({ key }) => {
    const chosen = views[Number(key) - 1];
    if (chosen) go({ view: chosen[0] });
    if (key === "/") document.querySelector<HTMLElement>("input[type=search]")?.focus();
    return chosen !== undefined || key === "/";
  });
  return (
    <>
      <header>
        <span class="brand">Emberline</span>
        <nav aria-label="Views">
          {views.map(([name, text]) => (
            <a key={name} href={link({ view: name })} aria-current={name === view && "page"}>
              {text}
            </a>
          ))}
        </nav>
        <span class="command" title={about.command}>
          {command}
        </span>
        <RangeChip state={state} />
        {(!about.complete || about.hasLosses) && (
          <a class="chip warning" href={link({ view: "overview" })}>
            {about.complete ? "Some data is missing" : "Incomplete profile"}
          </a>
        )}
        <button type="button" onClick={toggleTheme}>
          {isDark ? "Light" : "Dark"}
        </button>
        <Help />
      </header>
      <main class={view}>
        <Shown about={about} state={state} />
      </main>
    </>
  );
}

function Root() {
  return <Loaded reply={useAnswer("about")}>{(about) => <Page about={about} />}</Loaded>;
}

render(<Root />, document.body.appendChild(document.createElement("div")));
