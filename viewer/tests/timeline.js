// Finds slices on the timeline's canvas, by asking the server where they are.

import { card, settled, stateOf, timesOf } from "./support.js";

/** The slices that stand alone, in the tracks of spans whose group matches `group`. */
export async function slicesOf(server, group, times = "") {
  const found = [];
  for (const [id, track] of (await server.ask("tracks")).entries()) {
    if (track.kind !== "spans" || !group.test(track.group)) continue;
    const [{ rows, names }] = await server.ask(`window?pixels=8192&rows=${id}.0.50&${times}`);
    rows.forEach((numbers, row) => {
      for (let at = 0, from = 0; at < numbers.length; at += 5) {
        const [gap, length, , count, name] = numbers.slice(at, at + 5);
        from += gap;
        if (count === 1) found.push({ track, row, from, length, name: names[name] });
      }
    });
  }
  return found;
}

/** Clicks a slice that is on screen, and gives the panel of its details. */
export async function clickSlice(page, { track, row, from, length }) {
  const [left, right] = timesOf((await stateOf(page)).window);
  const canvas = await page.locator(".scroller canvas").boundingBox();
  const name = await page
    .locator(".track.spans")
    .getByText(track.name, { exact: true })
    .boundingBox();
  const across = (from + length / 2 - left) / (right - left);
  await page.mouse.click(canvas.x + across * canvas.width, name.y + 9 + 19 * row);
  await settled(page);
  return card(page, "Selected slice");
}
