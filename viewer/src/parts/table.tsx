// A table that sorts by any column.

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";

export interface Column<R> {
  heading: string;
  value(row: R): number | string | undefined;
  /** The default is the value itself. */
  show?(row: R): ComponentChildren;
  /** The fraction of the cell that a bar behind it fills. */
  bar?(row: R): number;
  /** Takes the room that is left, and is what a row is chosen by. */
  isName?: boolean;
}

interface Props<R> {
  columns: Column<R>[];
  rows: R[];
  /** A heading, after `-` for the greatest first. */
  sort?: string;
  /** For a table whose order is kept in the URL. */
  onSort?(sort: string): void;
  onChoose?(row: R): void;
  isChosen?(row: R): boolean;
}

/** Unknown values come last in either order. */
function sorted<R>(rows: R[], column: Column<R> | undefined, sign: number): R[] {
  return rows.toSorted((first, second) => {
    const [a, b] = [column?.value(first), column?.value(second)];
    if (a === undefined || b === undefined)
      return Number(a === undefined) - Number(b === undefined);
    return sign * (Number(a > b) - Number(a < b));
  });
}

export function Table<R>({ columns, rows, onSort, onChoose, isChosen, ...props }: Props<R>) {
  const [ownSort, setOwnSort] = useState<string>();
  const sort = ownSort ?? props.sort ?? "";
  const sign = sort.startsWith("-") ? -1 : 1;
  const sorting = columns.find(({ heading }) => heading === sort.replace(/^-/, ""));
  const looks = columns.map((column) => {
    const isText = rows.some((row) => typeof column.value(row) === "string");
    return column.isName ? "name" : isText ? "text" : "number";
  });
  const head = (column: Column<R>, index: number) => {
    const descends = column === sorting ? sign > 0 : looks[index] === "number";
    const next = (descends ? "-" : "") + column.heading;
    const order = column !== sorting ? undefined : sign > 0 ? "ascending" : "descending";
    return (
      <th key={column.heading} class={looks[index]} aria-sort={order}>
        <button type="button" onClick={() => (onSort ?? setOwnSort)(next)}>
          {column.heading}
        </button>
      </th>
    );
  };
  const cell = (row: R) => (column: Column<R>, index: number) => {
    const content = (column.show ?? column.value)(row);
    const title = looks[index] === "number" ? undefined : String(column.value(row) ?? "");
    const style = column.bar && { "--bar": `${100 * column.bar(row)}%` };
    return (
      <td key={column.heading} class={looks[index]} title={title} style={style}>
        {column.isName && onChoose ? <button type="button">{content}</button> : content}
      </td>
    );
  };
  return (
    <div class="table">
      <table class={onChoose && "choosable"}>
        <thead>
          <tr>{columns.map(head)}</tr>
        </thead>
        <tbody>
          {sorted(rows, sorting, sign).map((row, index) => (
            <tr key={index} aria-current={isChosen?.(row)} onClick={() => onChoose?.(row)}>
              {columns.map(cell(row))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
