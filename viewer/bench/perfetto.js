// Loads a trace in the trace processor of Perfetto's UI, which is WebAssembly in a worker.

import { once } from "node:events";
import { createReadStream, existsSync } from "node:fs";
import { createServer } from "node:http";
import { basename, join } from "node:path";

/** Runs in the page. Only the processor's parsing is timed: not its start, and no UI. */
async function load() {
  const varint = (value) => (value < 128 ? [value] : [(value & 127) | 128, ...varint(value >>> 7)]);
  const field = (number, bytes) => {
    const head = [...varint(8 * number + 2), ...varint(bytes.length)];
    return joined(head, bytes);
  };
  const joined = (head, rest) => {
    const all = new Uint8Array(head.length + rest.length);
    all.set(head);
    all.set(rest, head.length);
    return all;
  };
  const trace = new Uint8Array(await (await fetch("trace")).arrayBuffer());
  const { port1, port2 } = new MessageChannel();
  new Worker("engine_bundle.js").postMessage(port2, [port2]);
  const [APPEND, FINALIZE, QUERY] = [1, 2, 3];
  let sequence = 0;
  /** A `TraceProcessorRpc` in a `TraceProcessorRpcStream`. */
  const send = (method, argument = []) =>
    port1.postMessage(field(1, joined([8, ...varint(sequence++), 16, method], argument)));
  const slices = () =>
    new Promise((resolve) => {
      port1.onmessage = ({ data }) => {
        const found = /slices=(\d+)/.exec(new TextDecoder().decode(data));
        if (found) resolve(Number(found[1]));
      };
      const sql = new TextEncoder().encode("select 'slices=' || count(*) from slice");
      send(QUERY, field(103, field(1, sql)));
    });
  await new Promise((resolve) => setTimeout(resolve, 1000));
  const start = performance.now();
  for (let at = 0; at < trace.length; at += 1 << 24) {
    send(APPEND, field(101, trace.subarray(at, at + (1 << 24))));
  }
  send(FINALIZE);
  return { slices: await slices(), seconds: (performance.now() - start) / 1000 };
}

/** `folder` holds the UI's `engine_bundle.js`. */
export async function loadInPerfetto(page, folder, trace) {
  const server = createServer(({ url }, response) => {
    const path = url === "/trace" ? trace : join(folder, basename(url));
    const type = { js: "text/javascript", wasm: "application/wasm" }[url.split(".").at(-1)];
    response.setHeader("content-type", type ?? "text/html");
    if (url !== "/" && existsSync(path)) createReadStream(path).pipe(response);
    else response.end();
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  await page.goto(`http://127.0.0.1:${server.address().port}/`);
  const result = await page.evaluate(load);
  server.close();
  return result;
}
