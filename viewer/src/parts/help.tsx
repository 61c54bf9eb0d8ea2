// The list of keys and gestures.

import { useRef } from "preact/hooks";
import { useKeys } from "./input";
import { type Fact, Facts } from "./panels";

const SECTIONS: Record<string, Fact[]> = {
  Everywhere: [
    ["1 to 6", "Switch view"],
    ["/", "Search"],
    ["Back", "Undo a selection or a jump"],
  ],
  Timeline: [
    ["W, S, Ctrl + wheel", "Zoom in and out"],
    ["A, D, Shift + drag", "Pan"],
    ["Drag", "Select a time, which filters every other view"],
    ["Click, arrows", "Select a slice"],
    ["F", "Zoom to the slice or the selected time"],
    ["M", "Select the time of the slice, or that on screen"],
    ["0", "Show all time"],
    ["Esc", "Clear the selection"],
  ],
  "Flame graph": [
    ["Click", "Zoom to a frame, and show its callers and lines"],
    ["Arrows, Enter", "The same by keyboard"],
    ["I", "Invert"],
    ["Esc", "Zoom out"],
  ],
  "Frame and memory charts": [
    ["Click", "Open the frame, or show who held memory then"],
    ["Arrows, Enter", "The same by keyboard"],
    ["Drag", "Select a time"],
  ],
};

export function Help() {
  const dialog = useRef<HTMLDialogElement>(null);
  const open = () => dialog.current?.showModal();
  useKeys(({ key }) => {
    if (key === "?") open();
    return key === "?";
  });
  return (
    <>
      <button type="button" onClick={open}>
        Keys
      </button>
      <dialog ref={dialog} aria-label="Keys">
        {Object.entries(SECTIONS).map(([title, facts]) => (
          <section key={title}>
            <h2>{title}</h2>
            <Facts facts={facts} />
          </section>
        ))}
        <form method="dialog">
          <button type="submit">Close</button>
        </form>
      </dialog>
    </>
  );
}
