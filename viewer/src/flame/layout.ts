// Places the nodes of a flame graph, and gives them their colours.

import type { Flame, Label } from "../answers";
import { hash } from "../theme";

export interface Node {
  key: string;
  label: Label;
  parent?: Node;
  /** From the widest. */
  children: Node[];
  depth: number;
  /** Its place and width, in the metric's unit. */
  start: number;
  value: number;
  totals: number[];
  own: number[];
  /** Its value in the profile and in the baseline, if there is one. */
  versus?: { now: number; before: number };
}

export interface Layout {
  /** Parents come before their children. */
  nodes: Node[];
  byKey: Map<string, Node>;
}

export function layOut(flame: Flame, metricName: unknown, isSwapped: boolean): Layout {
  const metric = flame.metrics.findIndex(({ name }) => name === metricName);
  const all: Node[] = [];
  for (const [key, parentAt, labelAt, given, own, other] of flame.nodes) {
    const parent = all[parentAt];
    const totals = given ?? parent?.totals ?? [];
    const value = totals[metric] ?? 0;
    const node: Node = {
      key,
      label: flame.labels[labelAt] as Label,
      parent,
      children: [],
      depth: parent ? parent.depth + 1 : 0,
      start: 0,
      value,
      totals,
      own,
    };
    if (other) {
      const twin = other[metric] ?? 0;
      node.versus = isSwapped ? { now: twin, before: value } : { now: value, before: twin };
    }
    if (value > 0) parent?.children.push(node);
    all.push(node);
  }
  const nodes = all.filter(({ value }) => value > 0);
  for (let { start, children } of nodes) {
    for (const child of children.sort((one, other) => other.value - one.value)) {
      child.start = start;
      start += child.value;
    }
  }
  return { nodes, byKey: new Map(nodes.map((node) => [node.key, node])) };
}

/** What shows at each depth when `focus` fills the width, from left to right. */
export function rowsUnder(focus: Node, least: number): Node[][] {
  const rows: Node[][] = [];
  for (let node = focus.parent; node; node = node.parent) rows[node.depth] = [node];
  for (let row = [focus]; row.length > 0;) {
    rows.push(row);
    row = row.flatMap(({ children }) => children.filter(({ value }) => value >= least));
  }
  return rows;
}

/** The value under the nodes that `isMatch`, of those that the page has. */
export function matchedValue({ nodes }: Layout, isMatch: (label: Label) => boolean): number {
  const covered = new Set<Node | undefined>();
  let sum = 0;
  for (const node of nodes.slice(1)) {
    const isCovered = covered.has(node.parent);
    if (!isCovered && !isMatch(node.label)) continue;
    if (!isCovered) sum += node.value;
    covered.add(node);
  }
  return sum;
}

/** The hue and the name of each kind of frame that has a colour. */
export const KINDS: Record<string, [hue: number, name: string]> = {
  Native: [30, "native"],
  Python: [125, "Python"],
  Gpu: [207, "GPU"],
  Range: [270, "range"],
  Kernel: [355, "system"],
};

export const fillOfHue = (hue: number, shade = 0) =>
  `hsl(${hue + 2 * shade} ${hue > 100 && hue < 150 ? 45 : 84}% ${74 + shade}%)`;

export const NEUTRAL = "hsl(220 12% 82%)";
export const [GREW, SHRANK] = ["hsl(6 90% 72%)", "hsl(212 90% 72%)"];

export function fillOf({ label, versus }: Node): string {
  if (versus) {
    const growth = (versus.now - versus.before) / Math.max(versus.now, versus.before, 1);
    const strength = Math.round(100 * Math.min(1, 1.5 * Math.abs(growth)));
    return `hsl(${growth > 0 ? 6 : 212} ${12 + 0.78 * strength}% ${88 - 0.16 * strength}%)`;
  }
  const kind = KINDS[label.kind ?? ""];
  return kind ? fillOfHue(kind[0], (hash(label.name) % 11) - 5) : NEUTRAL;
}
