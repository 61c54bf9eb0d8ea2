// Captures from a real NVIDIA GPU: a PyTorch job, and kernels with hardware counters.

import assert from "node:assert/strict";
import { basename, join } from "node:path";
import { after, before, describe, test } from "node:test";
import * as lab from "./support.js";
import { clickSlice, slicesOf } from "./timeline.js";

const { card, open, pointIn, settled, stateOf } = lab;

const fixture = (name) => join(lab.ROOT, "tests/fixtures", name);

function withCapture(capture, define) {
  describe(basename(capture), () => {
    let browser, server;
    before(async () => {
      [browser, server] = await Promise.all([lab.launchBrowser(), lab.serve(capture)]);
    });
    after(() => Promise.all([browser?.close(), server?.stop()]));
    const visit = (t, state = "") => lab.visit(t, browser, `${server.url}#${state}`);
    define(capture, visit, { ask: (question) => server.ask(question) });
  });
}

async function columnOf(page, heading) {
  const table = card(page, "Kernels and ranges");
  const position = (await table.locator("th").allTextContents()).indexOf(heading);
  assert(position >= 0, `there is no column ${heading}`);
  return table.locator(`td:nth-child(${position + 1})`).allTextContents();
}

withCapture(fixture("pytorch.ember"), (capture, visit, server) => {
  test("a kernel shows its shape, its Python line, and an arrow from its launch", async (t) => {
    const slices = await slicesOf(server, /^GPU/);
    const tracks = await server.ask("tracks");
    let kernel, launch;
    for (kernel of slices.sort((a, b) => b.length - a.length)) {
      const track = tracks.findIndex(({ name }) => name === kernel.track.name);
      const details = await server.ask(`span?track=${track}&row=${kernel.row}&at=${kernel.from}`);
      launch = details.launch;
      if (launch && details.facts.rows[0][0][1] === "kernel") break;
    }
    const length = kernel.from + kernel.length - launch.at;
    const page = await visit(t, `window=${launch.at - length}..${launch.at + 2 * length}`);
    const isInk = (red, green, blue, alpha) =>
      alpha > 200 && red === 26 && green === 31 && blue === 41;
    const before = await lab.pixels(page, isInk);
    const text = await (await clickSlice(page, kernel)).innerText();
    for (const part of [/launched/, /grid\s+\d+x\d+x\d+/, /occupancy\s+\d/, /frameworks\.py:\d+/]) {
      assert.match(text, part);
    }
    assert((await lab.pixels(page, isInk)) > before + 50);
  });

  test("the kernel table has the report's kernels, and sorts by any column", async (t) => {
    const page = await visit(t, "view=kernels");
    await page.getByRole("button", { name: "count", exact: true }).click();
    assert.equal((await stateOf(page)).sort, "-count");
    const counts = (await columnOf(page, "count")).map((text) => Number(text.replaceAll(",", "")));
    assert.deepEqual(
      counts,
      counts.toSorted((a, b) => b - a),
    );
    const kinds = await columnOf(page, "kind");
    const launches = counts.filter((_, row) => kinds[row] === "kernel").reduce((a, b) => a + b);
    assert.equal(launches, lab.report(capture).gpu.kernels);
    assert((await columnOf(page, "limiter")).includes("registers"));
  });

  test("a kernel leads to the Python code that launches it", async (t) => {
    const page = await visit(t, "view=kernels");
    await card(page, "Kernels and ranges")
      .locator("tbody tr", { hasText: "kernel" })
      .first()
      .click();
    await page.getByRole("link", { name: "Who launches it" }).click();
    await settled(page);
    assert.match(await page.locator("output").innerText(), /; [1-9].* under matches/);
    await page.getByRole("button", { name: "Hide native frames" }).click();
    await settled(page);
    assert.match(await card(page, "Calls").locator("tbody tr").first().innerText(), /\.py\)/);
    await page.getByRole("searchbox").fill("frameworks.py");
    await settled(page);
    assert.match(await card(page, "Source").innerText(), /frameworks\.py[\s\S]*44\.6 ms/);
  });

  test("the overview and memory show the GPU and its tensors", async (t) => {
    const page = await visit(t, "view=overview");
    assert.match(await card(page, "Findings").innerText(), /GPU 0 .* was busy/);
    await page.getByRole("link", { name: /of gpu-memory is held/ }).click();
    assert.equal(await page.getByRole("button", { pressed: true }).innerText(), "gpu-memory");
    await page.getByRole("button", { name: "tensor" }).click();
    await settled(page);
    assert.equal(await page.getByRole("button", { pressed: true }).innerText(), "tensor");
    await page.mouse.click(...(await pointIn(page.getByLabel("Live bytes over time"), 0.9, 0.5)));
    assert.match(await card(page, "Held at that moment").innerText(), /frameworks\.py:\d+/);
  });
});

function withCounters(_, visit) {
  test("counters are columns, points of the plot, and tracks", async (t) => {
    const page = await visit(t, "view=kernels");
    const measured = (await columnOf(page, "memory-throughput")).filter(Boolean);
    const points = card(page, "Compute against memory throughput").locator("circle");
    assert(measured.length > 1);
    assert.equal(await points.count(), measured.length);
    const point = points.last();
    const [name] = (await point.textContent()).split(/[\n<(…]/);
    await point.click();
    assert((await stateOf(page)).kernel.includes(name));
    await open(page, "Timeline");
    assert.match((await page.locator(".track.curve").allTextContents()).join(), /throughput up to/);
  });
}

withCapture(lab.generate("markup", 20_000), withCounters);
