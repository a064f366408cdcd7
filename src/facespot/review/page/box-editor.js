/** Drawing, moving and resizing a box, with the pointer or the keyboard. */

/** @import {Box} from "./api.js" */
import { clamp, getElement, showMessage } from "./dom.js";
import { commitDraft } from "./edits.js";
import { pausePlayback } from "./navigation.js";
import { getVisibleSelection, state, updateState } from "./state.js";
import { getScales, setView, toImagePoint, zoomTo } from "./viewport.js";

const MIN_DRAG_DISTANCE = 4;
const MIN_BOX_SIZE = 2;
const ALL_EDGES = [0, 1, 2, 3];
const viewport = getElement("viewport");

/**
 * Return `box` with the coordinates at `edges` moved by `offset` (x, y), inside the image.
 * @param {Box} box
 * @param {number[]} edges
 * @param {number[]} offset
 */
function moveEdges(box, edges, offset) {
  const size = [state.frame?.width ?? 0, state.frame?.height ?? 0];
  if (edges === ALL_EDGES) {
    offset = offset.map((value, axis) =>
      clamp(value, Math.min(-box[axis], 0), Math.max(size[axis] - box[axis + 2], 0)),
    );
  }
  const [x1, y1, x2, y2] = box.map((value, edge) =>
    clamp(value + (edges.includes(edge) ? offset[edge % 2] : 0), 0, size[edge % 2]),
  );
  return [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];
}

/** @type {(box: Box) => boolean} */
const hasMinSize = (box) => Math.min(box[2] - box[0], box[3] - box[1]) >= MIN_BOX_SIZE;

/**
 * Call `onMove` with the pointer's offset in image pixels until it is released, then `onRelease`.
 * @param {PointerEvent} start
 * @param {(offset: number[]) => void} onMove
 * @param {() => unknown} [onRelease]
 */
function trackDrag(start, onMove, onRelease) {
  let hasMoved = false;
  viewport.setPointerCapture(start.pointerId);
  viewport.onpointermove = (event) => {
    const offset = [event.clientX - start.clientX, event.clientY - start.clientY];
    hasMoved ||= Math.hypot(...offset) >= MIN_DRAG_DISTANCE;
    if (hasMoved) onMove(offset.map((value, axis) => value / getScales()[axis]));
  };
  viewport.onlostpointercapture = () => {
    viewport.onpointermove = null;
    if (hasMoved) onRelease?.();
  };
}

/** @param {PointerEvent} event */
function handlePointerDown(event) {
  const { frame, view } = state;
  if (!frame?.bitmap) return;
  if (event.button !== 0) {
    return trackDrag(event, ([x, y]) =>
      setView({ ...view, x: view.x - x / frame.width, y: view.y - y / frame.height }),
    );
  }
  pausePlayback();
  const element = /** @type {HTMLElement} */ (event.target);
  const id = element.closest("[data-id]")?.getAttribute("data-id");
  // Shift draws a new box, also on top of an existing one.
  const region = event.shiftKey ? undefined : frame.regions.find((other) => String(other.id) === id);
  const point = toImagePoint(event);
  const box = region?.box ?? [...point, ...point];
  const edges = region ? (element.dataset.edges?.split("").map(Number) ?? ALL_EDGES) : [2, 3];
  updateState({ selection: region ?? null, draft: null });
  trackDrag(
    event,
    (offset) =>
      updateState({ draft: { id: region?.id ?? null, box: moveEdges(box, edges, offset), usesKeyboard: false } }),
    () => (state.draft && hasMinSize(state.draft.box) ? commitDraft() : updateState({ draft: null })),
  );
}

/** Start a new box at the center of the view, to be positioned with the arrow keys. */
export function startDrawing() {
  if (!state.frame?.bitmap) return;
  pausePlayback();
  const center = [state.view.x * state.frame.width, state.view.y * state.frame.height];
  const radius = 40 / getScales()[1];
  const box = moveEdges([center[0] - radius, center[1] - radius, ...center], [2, 3], [radius, radius]);
  updateState({ selection: null, draft: { id: null, box, usesKeyboard: true } });
}

export function startAdjusting() {
  pausePlayback();
  const region = getVisibleSelection();
  if (region) updateState({ draft: { id: region.id, box: region.box, usesKeyboard: true } });
  else showMessage("The selected track is not in this frame.");
}

/**
 * Move the draft with an arrow key: Shift resizes it, and Alt makes a fine step.
 * @param {KeyboardEvent} event
 * @returns {boolean} Whether the key was an arrow.
 */
export function nudgeDraft(event) {
  const direction = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
  if (!direction || !state.draft) return false;
  const offset = direction.map((value, axis) => (value * (event.altKey ? 1 : 10)) / getScales()[axis]);
  const box = moveEdges(state.draft.box, event.shiftKey ? [2, 3] : ALL_EDGES, offset);
  if (hasMinSize(box)) updateState({ draft: { ...state.draft, box } });
  zoomTo(state.view.zoom);
  return true;
}

export function initializeBoxEditor() {
  viewport.addEventListener("pointerdown", handlePointerDown);
  viewport.addEventListener("contextmenu", (event) => event.preventDefault());
}
