// Moving the span by touch, wheel and double click. uPlot itself handles dragging with a mouse.

/** @import { Timeline } from "./timeline.js" */

const ZOOM_PER_WHEEL_PX = 0.005;
/** A finger that has moved less is tapping, or beginning to scroll the page. */
const LEAST_PAN_PX = 10;

/** @param {HTMLElement} area @param {Timeline} timeline */
export function addGestures(area, timeline) {
  /**
   * The time that each finger came down on, which stays under it.
   * @type {Map<number, { time: number, x: number }>}
   */
  const fingers = new Map();
  let isMoving = false;

  const partAt = (/** @type {number} */ x) => (x - area.getBoundingClientRect().left) / area.clientWidth;

  area.addEventListener("pointerdown", ({ pointerType, pointerId, clientX: x }) => {
    if (pointerType !== "touch") return;
    const { from, to } = timeline.span;
    fingers.set(pointerId, { time: from + partAt(x) * (to - from), x });
  });

  area.addEventListener("pointermove", ({ pointerId, clientX }) => {
    const finger = fingers.get(pointerId);
    if (!finger) return;
    isMoving ||= Math.abs(clientX - finger.x) >= LEAST_PAN_PX;
    if (!isMoving) return;
    finger.x = clientX;
    const [first, second] = fingers.values();
    const { span } = timeline;
    const length = second
      ? (second.time - first.time) / (partAt(second.x) - partAt(first.x))
      : span.to - span.from;
    const from = first.time - partAt(first.x) * length;
    if (length > 0 && length < Infinity) timeline.moveTo({ from, to: from + length });
  });

  for (const type of /** @type {const} */ (["pointerup", "pointercancel"])) {
    area.addEventListener(type, ({ pointerId }) => {
      fingers.delete(pointerId);
      isMoving &&= fingers.size > 0;
    });
  }

  area.addEventListener("dblclick", ({ clientX }) => timeline.zoom(2, partAt(clientX)));

  // A pinch on a trackpad arrives as Ctrl and the wheel. The wheel alone still scrolls the page.
  area.addEventListener(
    "wheel",
    (event) => {
      if (!event.ctrlKey) return;
      event.preventDefault();
      timeline.zoom(Math.exp(event.deltaY * ZOOM_PER_WHEEL_PX), partAt(event.clientX));
    },
    { passive: false },
  );
}
