// Light and dark, and the colours of things drawn on a canvas.

import { useEffect, useState } from "preact/hooks";

const system = matchMedia("(prefers-color-scheme: dark)");

/** A cookie, unlike local storage, outlives the server's port. */
const chosen = () => /\bemberline-theme=(\w+)/.exec(document.cookie)?.[1];

export function useTheme(): [isDark: boolean, toggle: () => void] {
  const prefersDark = () => (chosen() ? chosen() === "dark" : system.matches);
  const [isDark, setIsDark] = useState(prefersDark);
  useEffect(() => system.addEventListener("change", () => setIsDark(prefersDark())), []);
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  const toggle = () => {
    // biome-ignore lint/suspicious/noDocumentCookie: the Cookie Store API is too new to rely on
    document.cookie = `emberline-theme=${isDark ? "light" : "dark"}; path=/; max-age=31536000; samesite=strict`;
    setIsDark(!isDark);
  };
  return [isDark, toggle];
}

const INKS = ["text", "muted", "line", "panel", "page", "accent", "selection", "curve"] as const;

export type Inks = Record<(typeof INKS)[number] | "font", string>;

const inksByTheme = new Map<unknown, Inks>();

/** Kept, since reading them makes the browser restyle the page in the middle of a frame. */
export function inks(): Inks {
  const { theme } = document.documentElement.dataset;
  if (!inksByTheme.has(theme)) {
    const style = getComputedStyle(document.body);
    const colours = INKS.map((name) => [name, style.getPropertyValue(`--${name}`)]);
    inksByTheme.set(theme, { ...Object.fromEntries(colours), font: `11.5px ${style.fontFamily}` });
  }
  return inksByTheme.get(theme) as Inks;
}

/** Every fill is light enough for this to have a contrast of 7 to 1 on it, in either theme. */
export const ON_FILL = "#14171c";
export const DIMMED = "hsl(220 8% 80%)";

export function hash(text: string): number {
  let sum = 2166136261;
  for (let at = 0; at < text.length; at++) sum = Math.imul(sum ^ text.charCodeAt(at), 16777619);
  return (sum ^ (sum >>> 15)) >>> 0;
}

const HUES = [4, 24, 42, 76, 128, 162, 186, 204, 222, 256, 290, 330];

export function colourOf(name: string): string {
  const hue = HUES[hash(name) % HUES.length] ?? 0;
  return hue > 30 && hue < 200 ? `hsl(${hue} 52% 63%)` : `hsl(${hue} 76% 76%)`;
}
