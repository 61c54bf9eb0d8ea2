// Asks the server, or in a standalone page looks among the answers that came with it.

import { useEffect, useRef, useState } from "preact/hooks";
import type { Answers } from "./answers";

export type Question = Record<string, string | number | boolean | undefined>;

const stored: [[string, Question], unknown][] | null = JSON.parse(
  document.getElementById("answers")?.textContent ?? "null",
);

export const isStandalone = stored !== null;

export const LEFT_OUT =
  "This standalone page leaves that out. Open the capture with `emberline view` to see it.";

function lookUp(topic: string, question: Question): unknown {
  // The page can zoom and search by itself, in what it has.
  // One flame graph serves every metric.
  const decisive = topic === "flame" ? ["inverted", "swapped"] : ["metric", "function"];
  const found = stored?.find(
    ([[known, asked]]) =>
      known === topic &&
      decisive.every((key) => (asked[key] || null) === (question[key] || null)) &&
      (!question.metric || asked.by === question.by),
  );
  if (!found) throw new Error(LEFT_OUT);
  return found[1];
}

async function ask(topic: string, question: Question): Promise<unknown> {
  if (isStandalone) return lookUp(topic, question);
  const given = Object.entries(question).filter(([, value]) => value !== undefined);
  const query = new URLSearchParams(given.map(([key, value]) => [key, String(value)]));
  const response = await fetch(`api/${topic}?${query}`).catch(() => {
    throw new Error("The server does not answer. Run `emberline view` again and open its URL.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

export interface Reply<T> {
  /** The latest answer. While `isBusy`, it is that to an earlier question. */
  answer?: T;
  /** The question that it answers. */
  asked?: Question;
  error?: string;
  isBusy: boolean;
}

/** One request is in flight at a time, so a fast hand cannot queue up work for the server. */
export function useAnswer<T extends keyof Answers>(
  topic: T,
  question: Question | null = {},
): Reply<Answers[T]> {
  const key = JSON.stringify(question);
  const [reply, setReply] = useState<Omit<Reply<Answers[T]>, "isBusy"> & { key?: string }>({});
  const isInFlight = useRef(false);
  useEffect(() => {
    if (!question || reply.key === key || isInFlight.current) return;
    isInFlight.current = true;
    ask(topic, question)
      .then(
        (answer) => ({ answer: answer as Answers[T], asked: question }),
        (error: Error) => ({ error: error.message }),
      )
      .then((outcome) => {
        isInFlight.current = false;
        setReply({ ...outcome, key });
      });
  });
  return question ? { ...reply, isBusy: reply.key !== key } : { isBusy: false };
}
