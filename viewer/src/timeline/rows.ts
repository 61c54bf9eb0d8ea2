// The slices that the server sent.

import type { Shown, Times } from "../answers";
import { partitionPoint } from "../units";

/** One slice, or `count` of them that are too narrow to tell apart. */
export interface Item extends Times {
  busy: number;
  count: number;
  name: string;
}

/**
 * The items of one row, in order. They stay in the server's flat list: an object for each would be
 * hundreds of megabytes of garbage within seconds of zooming.
 */
export class Row {
  readonly length: number;

  constructor(
    private readonly numbers: number[],
    readonly names: string[],
  ) {
    this.length = numbers.length / 5;
    for (let at = 5; at < numbers.length; at += 5) {
      numbers[at] = (numbers[at] as number) + (numbers[at - 5] as number);
    }
  }

  from(index: number) {
    return this.numbers[5 * index] as number;
  }

  to(index: number) {
    return this.from(index) + (this.numbers[5 * index + 1] as number);
  }

  busy(index: number) {
    return this.numbers[5 * index + 2] as number;
  }

  count(index: number) {
    return this.numbers[5 * index + 3] as number;
  }

  /** A position in `names`. */
  name(index: number) {
    return this.numbers[5 * index + 4] as number;
  }

  item(index: number): Item | undefined {
    if (index < 0 || index >= this.length) return undefined;
    const [from, to, name] = [this.from(index), this.to(index), this.names[this.name(index)] ?? ""];
    return { from, to, name, busy: this.busy(index), count: this.count(index) };
  }

  /** How many items begin at `time` or before. */
  upTo(time: number): number {
    return partitionPoint(this.length, (index) => this.from(index) <= time);
  }

  /** The item at `time`, or else the nearest within `reach`. */
  nearest(time: number, reach: number): Item | undefined {
    const distance = ({ from, to }: Item) => Math.max(from - time, time - to, 0);
    const near = [-1, 0].flatMap((step) => this.item(this.upTo(time) + step) ?? []);
    return near
      .filter((one) => distance(one) <= reach)
      .sort((a, b) => distance(a) - distance(b))[0];
  }
}

export interface Contents {
  /** Those out of sight are missing. */
  rows: Row[];
  steps: number[];
}

/** Takes `shown` over. */
export function unpack(shown: Shown[] = []): Map<number, Contents> {
  const entries = shown.map(({ track, first, rows: lists, names, steps }): [number, Contents] => {
    const rows: Row[] = [];
    for (const [row, numbers] of lists.entries()) rows[first + row] = new Row(numbers, names);
    return [track, { rows, steps }];
  });
  return new Map(entries);
}
