// A capture with HTML in every name, and a loss, both served and as a standalone page.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { after, before, test } from "node:test";
import { pathToFileURL } from "node:url";
import * as lab from "./support.js";
import { slicesOf } from "./timeline.js";

const { card, open, pointIn, settled } = lab;
const MARKUP = "</script><img src=x";
let browser, server, capture;

before(async () => {
  capture = lab.generate("markup", 20_000);
  [browser, server] = await Promise.all([lab.launchBrowser(), lab.serve(capture)]);
});
after(() => Promise.all([browser?.close(), server?.stop()]));

async function assertStaysText(page, views) {
  for (const view of views) {
    await open(page, view);
    const picture = page.locator(".scroller canvas, .chart svg");
    if (await picture.count()) await page.mouse.move(...(await pointIn(picture, 0.5, 0.13)));
    assert((await page.locator("body > div").innerText()).includes(MARKUP), view);
    assert.equal(await page.locator("img, [role=alert], .empty").count(), 0, view);
    assert(!(await page.title()).startsWith("run"));
  }
}

test("names stay text in every view", async (t) => {
  const page = await lab.visit(t, browser, server.url);
  await assertStaysText(page, [
    "Overview",
    "Flame graph",
    "Kernels",
    "Frames",
    "Memory",
    "Timeline",
  ]);
  await page.locator(".scroller canvas").focus();
  await page.keyboard.press("ArrowRight");
  assert((await card(page, "Selected slice").innerText()).includes(MARKUP));
  assert.equal(await page.locator("img").count(), 0);
});

test("kernels that overlap on one stream all show, in rows of their own", async () => {
  const slices = await slicesOf(server, /^GPU 0/, "from=0&to=8000000");
  const kernels = slices.filter(({ track, row }) => track.name.startsWith("stream 0") && row >= 2);
  const listed = lab.run(
    lab.EMBERLINE,
    "kernels",
    "--each",
    "--csv",
    "--thread",
    "100",
    "--to",
    "8ms",
    capture,
  );
  assert.equal(
    kernels.filter(({ from }) => from < 8e6).length,
    listed.trim().split("\n").length - 1,
  );
  assert(kernels.some(({ row }) => row === 3));
});

test("losses and a cut file are shown, whatever the view", async (t) => {
  const cut = lab.inScratch("cut.ember");
  writeFileSync(cut, readFileSync(capture).subarray(0, -5));
  const partial = await lab.serve(cut);
  t.after(partial.stop);
  for (const [{ url }, warning] of [
    [server, "Some data is missing"],
    [partial, "Incomplete profile"],
  ]) {
    const page = await lab.visit(t, browser, url);
    await page.getByRole("link", { name: warning }).click();
    const text = await card(page, "Losses and notes").innerText();
    assert.match(text, /7 dropped gpu records/);
    assert.equal(text.includes("is incomplete"), url === partial.url);
  }
});

test("a URL that makes no sense still gives a page", async (t) => {
  const state =
    "range=9..1&window=1e99..x&slice=99.-1.z&zoom=zz&metric=none&by=x&pool=-3&at=1.5&sort=x";
  const page = await lab.visit(t, browser, `${server.url}#view=x&${state}`);
  await assertStaysText(page, ["Timeline", "Flame graph", "Kernels", "Memory"]);
});

test("the standalone page works from a file, with no server", async (t) => {
  lab.run(lab.EMBERLINE, "view", capture, "-o", "page.html");
  const page = await lab.visit(t, browser, pathToFileURL(lab.inScratch("page.html")).href);
  assert.equal(
    await card(page, "Findings").getByRole("link").count(),
    lab.report(capture).findings.length,
  );
  await assertStaysText(page, ["Overview", "Kernels", "Frames", "Memory", "Flame graph"]);
  await page.getByLabel("Metric").selectOption("gpu-time");
  await page.getByRole("button", { name: "Inverted" }).click();
  await page.getByRole("searchbox").fill("gemm");
  await settled(page);
  const [x, y] = await pointIn(page.locator(".graph canvas"), 0.01, 0);
  await page.mouse.click(x, y + 28);
  await settled(page);
  assert.match(await page.locator("output").innerText(), /\(\d\d\.\d%\) in view; at least [1-9]/);
  assert.match(await card(page, "Calls").innerText(), /layer_\d+/);
});
