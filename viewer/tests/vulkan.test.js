// A real Vulkan program, recorded as the test runs: the timeline, frames and ranges.

import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import * as lab from "./support.js";
import { clickSlice, slicesOf } from "./timeline.js";

const { card, open, pointIn, settled, stateOf, timesOf } = lab;
const FRAMES = 40;
const skip = !(lab.program("vkcube") && lab.program("xvfb-run")) && "needs vkcube and xvfb-run";

describe("vkcube", { skip }, () => {
  const capture = lab.inScratch("cube.ember");
  let browser, server;
  before(async () => {
    lab.run(
      "xvfb-run",
      "-a",
      lab.EMBERLINE,
      "record",
      "-o",
      capture,
      "--",
      "vkcube",
      "--c",
      `${FRAMES}`,
    );
    [browser, server] = await Promise.all([lab.launchBrowser(), lab.serve(capture)]);
  });
  after(() => Promise.all([browser?.close(), server?.stop()]));
  const visit = (t, state = "") => lab.visit(t, browser, `${server.url}#${state}`);

  test("opens on a timeline of frames, threads, the GPU and memory", async (t) => {
    const page = await visit(t);
    const groups = await page.locator(".group").allTextContents();
    assert.deepEqual(
      groups.slice(0, 4).map((text) => text.split(" ")[0]),
      ["Frames", "CPU", "GPU", "Live"],
    );
    assert((await lab.pixels(page, lab.isColourful)) > 10_000);
    const tracks = await page.locator(".track").count();
    await page.getByRole("button", { name: /Frames/ }).click();
    await settled(page);
    assert.equal(await page.locator(".track").count(), tracks - 1);
  });

  test("keys, the wheel and a drag move the timeline, and the URL keeps the place", async (t) => {
    const page = await visit(t);
    const canvas = page.locator(".scroller canvas");
    const middle = await pointIn(canvas, 0.5, 0.1);
    const after = async (action) => {
      await action();
      const [from, to] = timesOf((await stateOf(page)).window);
      return { from, length: to - from };
    };
    const press = (key) => after(() => page.keyboard.press(key));
    const holding = (key, action) =>
      after(async () => {
        await page.keyboard.down(key);
        await action();
        await page.keyboard.up(key);
      });
    await page.mouse.move(...middle);
    const wheeled = await holding("Control", () => page.mouse.wheel(0, -500));
    assert(wheeled.length < 0.6 * (await server.ask("about")).to);
    const [near, far, right, left] = [
      await press("w"),
      await press("s"),
      await press("d"),
      await press("a"),
    ];
    assert(near.length < wheeled.length && far.length > near.length);
    assert(right.from > far.from && left.from < right.from);
    const dragged = await holding("Shift", () =>
      lab.drag(page, middle, [middle[0] + 100, middle[1]]),
    );
    assert(dragged.from < left.from && Math.abs(dragged.length - left.length) < 3);

    await page.mouse.move(0, 0);
    const picture = await canvas.evaluate((element) => element.toDataURL());
    await page.reload();
    await settled(page);
    assert((await canvas.evaluate((element) => element.toDataURL())) === picture);
  });

  test("a dragged range filters the other views, until Back", async (t) => {
    const page = await visit(t);
    const canvas = page.locator(".scroller canvas");
    await lab.drag(page, await pointIn(canvas, 0.7, 0.1), await pointIn(canvas, 0.9, 0.1));
    const [from, to] = timesOf((await stateOf(page)).range);
    const part = lab.report(capture, "--from", `${from}ns`, "--to", `${to}ns`);
    assert(part.gpu.frames < FRAMES);
    await open(page, "Overview");
    const samples = page.locator(".tiles div", { hasText: "Samples" }).locator("dd");
    assert.equal(await samples.innerText(), part.totals.samples.toLocaleString("en"));
    assert.equal((await server.ask(`frames?from=${from}&to=${to}`)).count, part.gpu.frames);
    await page.goBack();
    await page.goBack();
    assert.equal((await stateOf(page)).range, undefined);
    assert.equal(await page.locator(".chip.range").count(), 0);
  });

  test("a click on the frame chart opens that frame, whose work leads to its submit", async (t) => {
    const page = await visit(t, "view=frames");
    assert.equal(await page.locator(".tiles dd").first().innerText(), `${FRAMES}`);
    const point = await pointIn(page.getByLabel("Frame times").locator("svg"), 0.5, 0.5);
    await page.mouse.move(...point);
    const number = Number(/Frame (\d+)/.exec(await page.getByRole("tooltip").innerText())[1]);
    await page.mouse.click(...point);
    const [from] = timesOf((await stateOf(page)).mark);
    const rows = lab.run(lab.EMBERLINE, "frames", "--csv", capture).split("\n");
    assert.equal(from, Number(rows[1 + number].split(",")[3]));

    const work = (await slicesOf(server, /^GPU/)).find((slice) => slice.from > from);
    const details = await clickSlice(page, work);
    assert.match(await details.innerText(), /launched[\s\S]*command-buffer[\s\S]*vkcube/);
    await page.keyboard.press("ArrowDown");
    await settled(page);
    assert.match(await details.innerText(), /kind\s+pass/);
  });

  test("every finding leads to a view that shows something", async (t) => {
    const page = await visit(t, "view=overview");
    const links = card(page, "Findings").getByRole("link");
    const findings = lab.report(capture).findings;
    assert(findings.length > 0);
    for (const [index, { text, during }] of findings.entries()) {
      assert((await links.nth(index).textContent()).startsWith(text));
      await links.nth(index).click();
      const state = await stateOf(page);
      if (during) assert.deepEqual(timesOf(state.mark), [during.start, during.end]);
      assert((await page.locator("main canvas, main svg").count()) > 0, text);
      await page.goBack();
      await settled(page);
    }
  });

  test("ranges and GPU memory have their tables", async (t) => {
    const page = await visit(t, "view=kernels");
    assert.match(
      await card(page, "Kernels and ranges").innerText(),
      new RegExp(`pass\\s.*\\s${FRAMES}\\s`),
    );
    assert.match(await page.locator("main").innerText(), /record --counters/);
    await open(page, "Memory");
    assert.match(await card(page, "Live bytes").innerText(), /gpu-memory/);
    assert((await card(page, "Held at the peak").locator("tbody tr").count()) > 0);
  });
});
