// The browser's side of `benches/viewer.py`. Prints JSON: `node measure.js WHAT ARGUMENT...`.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { launchBrowser, pointIn, serve, settled } from "../tests/support.js";
import { loadInPerfetto } from "./perfetto.js";

const browser = await launchBrowser();

async function newPage() {
  const page = await browser.newPage({ viewport: { width: 1920, height: 1080 } });
  // Playwright has the page keep a copy of every response, up to 200 MB, which no user's does.
  await page._connection.toImpl(page).delegate._mainFrameSession._client.send("Network.disable");
  return page;
}

/** From starting the command until its first view is drawn, in a browser that is already open. */
async function firstView(page, capture) {
  const start = performance.now();
  const server = await serve(capture);
  await page.goto(server.url);
  await page.waitForFunction(
    () => document.querySelector(".scroller canvas") && !document.querySelector("main > .busy"),
    null,
    { timeout: 0 },
  );
  await page.evaluate(() => new Promise(requestAnimationFrame));
  return { server, seconds: (performance.now() - start) / 1000 };
}

/** The sum of some fields of a process's status, in bytes. */
function memoryOf(pid, ...fields) {
  const status = readFileSync(join("/proc", String(pid), "status"), "utf8");
  return fields.reduce((sum, field) => sum + 1024 * status.match(`${field}:\\s*(\\d+)`)[1], 0);
}

/** The times between frames and of requests while `use` runs, and the peaks of memory. */
async function session(capture, use) {
  const page = await newPage();
  const { server, seconds } = await firstView(page, capture);
  await page.evaluate(() => {
    performance.clearResourceTimings();
    performance.setResourceTimingBufferSize(100_000);
    window.frameTimes = [];
    const note = (time) => window.frameTimes.push(time) && requestAnimationFrame(note);
    requestAnimationFrame(note);
  });
  const devTools = await browser.newBrowserCDPSession();
  const { processInfo } = await devTools.send("SystemInfo.getProcessInfo");
  const renderers = processInfo.filter(({ type }) => type === "renderer");
  const largest = (...fields) => Math.max(...renderers.map(({ id }) => memoryOf(id, ...fields)));
  const held = [];
  const watch = setInterval(() => held.push(largest("RssAnon", "RssShmem")), 50);
  await use(page, page.locator(".scroller canvas"));
  clearInterval(watch);
  const times = await page.evaluate(() => ({
    frames: window.frameTimes.slice(1).map((time, index) => time - window.frameTimes[index]),
    requests: performance.getEntriesByType("resource").map(({ duration }) => duration),
  }));
  const memory = {
    page: Math.max(...held),
    resident: largest("VmHWM"),
    server: memoryOf(server.pid, "VmHWM"),
  };
  server.stop();
  return { seconds, ...times, ...memory };
}

const MEASUREMENTS = {
  async open(capture) {
    const { server, seconds } = await firstView(await newPage(), capture);
    server.stop();
    return { seconds };
  },

  timeline: (capture) =>
    session(capture, async (page, canvas) => {
      await page.mouse.move(...(await pointIn(canvas, 0.37, 0.3)));
      for (const key of "wdwawdwawdwawdssssssswwwddd") {
        await page.keyboard.press(key, { delay: 700 });
      }
    }),

  flame: (capture) =>
    session(capture, async (page, canvas) => {
      for (let step = 0; step < 30; step++) {
        const point = await pointIn(canvas, (step * 0.37) % 1, 0.1 + ((step * 0.23) % 0.5));
        await page.mouse.move(...point, { steps: 15 });
        await page.mouse.click(...point);
        await settled(page);
        if (step % 3 === 2) await page.keyboard.press("Escape");
      }
      await page.getByRole("searchbox").pressSequentially("function_12", { delay: 100 });
      await settled(page);
    }),

  perfetto: async (folder, trace) => loadInPerfetto(await newPage(), folder, trace),
};

const [what, ...rest] = process.argv.slice(2);
console.log(JSON.stringify(await MEASUREMENTS[what](...rest)));
await browser.close();
