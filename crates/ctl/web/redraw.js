// Whatever changes, the whole page is drawn again. Preact touches only the elements that differ.

let draw = () => {};
let isDue = false;

/** @param {() => void} drawPage */
export function onRedraw(drawPage) {
  draw = drawPage;
  redraw();
}

/** Not on an animation frame: a tab in the background gets none, and its title must still tell of trouble. */
export function redraw() {
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    draw();
  });
}
