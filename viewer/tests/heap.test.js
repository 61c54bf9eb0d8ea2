// A real program whose heap is known exactly: memory, flame graphs, source, and a baseline.

import assert from "node:assert/strict";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { pathToFileURL } from "node:url";
import * as lab from "./support.js";

const { card, open, pointIn, settled, stateOf } = lab;
const [capture, baseline] = [lab.inScratch("heap.ember"), lab.inScratch("baseline.ember")];
let browser, server, truth;

before(async () => {
  const source = join(lab.ROOT, "tests/workloads/heap_truth.c");
  const record = (output, ...flags) => {
    lab.run("cc", "-O2", "-g", "-fno-builtin", "-pthread", source, "-o", "program", ...flags);
    return lab.run(lab.EMBERLINE, "record", "--heap", "-o", output, "--", "./program");
  };
  record(baseline, "-Dpeak_spike=old_spike");
  truth = JSON.parse(record(capture));
  [browser, server] = await Promise.all([lab.launchBrowser(), lab.serve(capture)]);
});
after(() => Promise.all([browser?.close(), server?.stop()]));

const visit = (t, state = "", options) => lab.visit(t, browser, `${server.url}#${state}`, options);
const firstRow = (page, name) => card(page, name).locator("tbody tr").first().innerText();

/** Points at the leftmost frame of a row, and gives its tooltip. */
async function hover(page, depth) {
  const [x, y] = await pointIn(page.locator(".graph canvas"), 0.01, 0);
  await page.mouse.move(x, y + 19 * depth + 9);
  return { text: await page.getByRole("tooltip").innerText(), point: [x, y + 19 * depth + 9] };
}

test("opens on memory, with the holders of the peak, and a click shows those of another time", async (t) => {
  const page = await visit(t);
  assert.equal(truth.functions.peak_spike.at_peak, 4_000_000);
  assert.match(
    await firstRow(page, "Held at the peak"),
    /peak_spike\s+heap_truth.c:\d+\s+3.81 MiB\s+54.1%/,
  );
  assert.match(await card(page, "Its heaviest stack").innerText(), /peak_spike[\s\S]*main/);
  await page.mouse.click(...(await pointIn(page.getByLabel("Live bytes over time"), 0.9, 0.5)));
  const { at } = await stateOf(page);
  await card(page, "Held at that moment").waitFor();
  const { pools, held } = await server.ask(`memory?at=${at}`);
  const steps = pools[0].steps;
  const last = steps.findLastIndex((time, index) => index % 3 === 0 && time < held.at);
  assert.equal(held.bytes, last < 0 ? 0 : steps[last + 2]);
  await page.getByRole("link", { name: "Go to the peak" }).click();
  await card(page, "Held at the peak").waitFor();
});

test("a tooltip has every figure of a node, in each grouping", async (t) => {
  const page = await visit(t, "view=flame");
  await page.getByLabel("Metric").selectOption("heap-allocations");
  await page.getByRole("button", { name: "Inverted" }).click();
  const names = {
    function: /^temporary_churn\n/,
    line: /^temporary_churn \(heap_truth.c:\d+\)/,
    address: /^temporary_churn \(program\+0x/,
  };
  for (const [by, name] of Object.entries(names)) {
    await page.getByRole("button", { name: `By ${by}` }).click();
    await settled(page);
    const { text } = await hover(page, 1);
    assert.match(text, name);
    assert.match(
      text,
      /heap-bytes\s+625 KiB[\s\S]*heap-allocations\s+10,000[\s\S]*heap-temporary\s+10,000/,
    );
  }
});

test("a click zooms and shows callers and source; search dims the rest", async (t) => {
  const page = await visit(t, "view=flame&metric=heap-leaked&inverted=1");
  const status = page.locator("output");
  await page.mouse.click(...(await hover(page, 1)).point);
  await settled(page);
  assert.match(await status.innerText(), /^293 KiB/);
  assert.match(await firstRow(page, "Calls"), /main\s+293 KiB/);
  assert.match(
    await card(page, "Source").locator("[aria-current=true]").innerText(),
    /293 KiB.*300000/,
  );
  await page.goBack();
  await settled(page);
  assert.match(await status.innerText(), /100.0%/);

  const colourful = await lab.pixels(page, lab.isColourful);
  await page.keyboard.press("/");
  await page.keyboard.type("REALLOC_");
  await settled(page);
  const leaked = Object.entries(truth.functions).filter(([name]) => name.includes("realloc_"));
  const kibibytes = leaked.reduce((sum, [, one]) => sum + one.leaked, 0) / 1024;
  assert((await status.innerText()).includes(`; ${kibibytes.toFixed(1)} KiB`));
  assert((await lab.pixels(page, lab.isColourful)) < colourful / 10);
});

test("the keyboard alone reaches a frame and zooms to it", async (t) => {
  const page = await visit(t, "metric=heap-peak");
  for (const key of ["3", "i", "ArrowDown", "ArrowRight"]) {
    await page.keyboard.press(key);
    await settled(page);
  }
  assert.match(await page.getByRole("tooltip").innerText(), /^held_calloc/);
  await page.keyboard.press("Enter");
  assert.equal((await stateOf(page)).function, "held_calloc");
  await page.keyboard.press("?");
  assert.match(await page.getByRole("dialog").innerText(), /Zoom in and out/);
});

test("a baseline colours what grew and what went", async (t) => {
  const compared = await lab.serve(capture, "--baseline", baseline);
  t.after(compared.stop);
  const page = await lab.visit(t, browser, `${compared.url}#metric=heap-peak&inverted=1`);
  const isRed = (red, _, blue) => red > blue + 80;
  const isBlue = (red, _, blue) => blue > red + 80;
  assert.match((await hover(page, 1)).text, /^peak_spike[\s\S]*\+3.81 MiB \(new\)/);
  assert((await lab.pixels(page, isRed)) > 5000 && (await lab.pixels(page, isBlue)) < 500);
  assert.match(await card(page, "Changes by function").innerText(), /old_spike\s+−3.81 MiB/);
  await page.getByRole("button", { name: "Baseline's widths" }).click();
  await settled(page);
  assert.match((await hover(page, 1)).text, /^old_spike/);
  assert((await lab.pixels(page, isBlue)) > 5000);
});

test("a standalone page draws each metric as the server's page does", async (t) => {
  const compared = await lab.serve(capture, "--baseline", baseline);
  t.after(compared.stop);
  lab.run(lab.EMBERLINE, "view", capture, "--baseline", baseline, "-o", "page.html");
  const seen = [];
  for (const url of [compared.url, pathToFileURL(lab.inScratch("page.html")).href]) {
    const page = await lab.visit(t, browser, `${url}#inverted=1&by=line`);
    const texts = [];
    for (const metric of ["heap-peak", "heap-allocations", "heap-leaked"]) {
      await page.getByLabel("Metric").selectOption(metric);
      await settled(page);
      texts.push((await hover(page, 2)).text, (await hover(page, 1)).text);
    }
    seen.push(texts);
  }
  assert.deepEqual(seen[1], seen[0]);
  assert.match(seen[1][1], /^peak_spike[\s\S]*\+3.81 MiB \(new\)/);
  assert.match(seen[1][3], /^temporary_churn/);
});

test("views with nothing to show say how to record for them", async (t) => {
  const page = await visit(t);
  for (const view of ["Kernels", "Frames"]) {
    await open(page, view);
    assert.match(
      await page.locator("main").innerText(),
      /^No .* in this profile\s+emberline record/,
    );
  }
});

test("text has a contrast of 4.5 to 1 in both themes, and the choice of theme is kept", async (t) => {
  const page = await visit(t, "view=overview", { colorScheme: "dark" });
  const luminance = (colour) => {
    const digits = colour.length === 4 ? colour.replace(/\w/g, "$&$&") : colour;
    const [red, green, blue] = digits
      .match(/\w\w/g)
      .map((pair) => (Number.parseInt(pair, 16) / 255) ** 2.2);
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  };
  const ink = async (name) =>
    luminance(
      await page.evaluate(
        (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`),
        name,
      ),
    );
  for (const [isDark, other] of [
    [true, "Light"],
    [false, "Dark"],
  ]) {
    assert.equal((await ink("page")) < (await ink("text")), isDark);
    for (const front of ["text", "muted", "link", "accent"]) {
      for (const back of ["page", "panel", "chosen"]) {
        const ratio = (await ink(front)) / (await ink(back));
        assert(Math.max(ratio, 1 / ratio) >= 4.5, `${front} on ${back}: ${ratio}`);
      }
    }
    await page.getByRole("button", { name: other }).click();
    await page.reload();
    await settled(page);
  }
});
