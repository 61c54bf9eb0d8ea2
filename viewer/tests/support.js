// Records programs, serves their captures, and opens them in Chromium.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, dirname, join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

export const ROOT = resolve(import.meta.dirname, "../..");
export const EMBERLINE = resolve(ROOT, process.env.EMBERLINE ?? "target/debug/emberline");

const scratch = mkdtempSync(join(tmpdir(), "emberline-viewer-"));
process.on("exit", () => rmSync(scratch, { recursive: true }));

export const inScratch = (name) => join(scratch, name);

/** The first of `names` that is on the PATH. */
export function program(...names) {
  const folders = process.env.PATH.split(delimiter);
  return names.flatMap((name) => folders.map((folder) => join(folder, name))).find(existsSync);
}

export function run(...words) {
  const options = { cwd: scratch, encoding: "utf8", stdio: "pipe", maxBuffer: 1 << 28 };
  return execFileSync(words[0], words.slice(1), options);
}

export const report = (...words) => JSON.parse(run(EMBERLINE, "report", "--json", ...words));

/** A made-up capture, from `benches/large/generate.rs`. */
export function generate(kind, count) {
  const capture = inScratch(`${kind}-${count}.ember`);
  const generator = process.env.GENERATOR ?? join(dirname(EMBERLINE), "examples/generate");
  run(generator, kind, String(count), capture);
  return capture;
}

export function launchBrowser() {
  const executablePath =
    process.env.CHROMIUM ?? program("chromium", "chromium-browser", "google-chrome");
  assert(executablePath, "There is no Chromium. Install it, or set CHROMIUM to its path.");
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

export async function serve(...words) {
  const options = { cwd: ROOT, stdio: ["ignore", "pipe", "ignore"] };
  const child = spawn(EMBERLINE, ["view", "--no-open", ...words], options);
  const failure = once(child, "exit").then(() => []);
  const [url] = await Promise.race([once(createInterface(child.stdout), "line"), failure]);
  assert(url, `emberline view ${words.join(" ")} printed no URL`);
  const ask = async (question) => (await fetch(`${url}api/${question}`)).json();
  return { url, ask, pid: child.pid, stop: () => child.kill() };
}

/** Waits until the page has asked for nothing for a few frames. */
export function settled(page) {
  return page.evaluate(async () => {
    for (let quiet = 0; quiet < 4;) {
      await new Promise(requestAnimationFrame);
      quiet = document.querySelector(".busy") || !document.querySelector("main") ? 0 : quiet + 1;
    }
  });
}

/** A page that fails the test `t` if it logs a complaint or asks for anything but `url`. */
export async function visit(t, browser, url, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 800 }, ...options });
  const complaints = [];
  page.setDefaultTimeout(20_000);
  page.on("console", (message) => {
    if (["error", "warning"].includes(message.type())) complaints.push(message.text());
  });
  page.on("pageerror", (error) => complaints.push(error.stack));
  page.on("request", (request) => {
    if (!request.url().startsWith(url.split("#")[0])) complaints.push(request.url());
  });
  t.after(async () => {
    await page.close();
    assert.deepEqual(complaints, []);
  });
  await page.goto(url);
  await settled(page);
  return page;
}

export async function open(page, view) {
  await page.getByRole("navigation").getByRole("link", { name: view }).click();
  await settled(page);
}

export const card = (page, name) => page.getByRole("region", { name });

/** The state in the URL, once the page has written it. */
export async function stateOf(page) {
  await settled(page);
  await page.waitForTimeout(250);
  const fragment = await page.evaluate(() => location.hash.slice(1));
  return Object.fromEntries(new URLSearchParams(fragment));
}

export const timesOf = (text) => text.split("..").map(Number);

/** The point at these fractions of an element's width and height. */
export async function pointIn(element, across, down) {
  const { x, y, width, height } = await element.boundingBox();
  return [x + across * width, y + down * height];
}

export async function drag(page, from, to) {
  await page.mouse.move(...from);
  await page.mouse.down();
  await page.mouse.move(...to, { steps: 4 });
  await page.mouse.up();
  await settled(page);
}

/** How many pixels of the main canvas `isCounted`, which is given red, green, blue and alpha. */
export async function pixels(page, isCounted) {
  const counts = await page.locator(".scroller canvas").evaluate((canvas) => {
    const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
    copy.drawImage(canvas, 0, 0);
    const { data } = copy.getImageData(0, 0, canvas.width, canvas.height);
    const counts = new Map();
    for (const colour of new Uint32Array(data.buffer)) {
      counts.set(colour, (counts.get(colour) ?? 0) + 1);
    }
    return [...counts];
  });
  const channels = (colour) => [0, 8, 16, 24].map((shift) => (colour >>> shift) & 255);
  const counted = counts.filter(([colour]) => isCounted(...channels(colour)));
  return counted.reduce((sum, [, count]) => sum + count, 0);
}

export const isColourful = (red, green, blue, alpha) =>
  alpha > 100 && Math.max(red, green, blue) - Math.min(red, green, blue) > 40;
