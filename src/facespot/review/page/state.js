/** The state that the views share. A view subscribes to the keys that it renders. */

/** @import {Box, Frame, Group, Region, Status} from "./api.js" */
import { getJson } from "./api.js";

export const state = {
  status: /** @type {Status} */ (await getJson("status")),
  frame: /** @type {(Frame & {bitmap: ImageBitmap | null}) | null} */ (null),
  group: /** @type {Group} */ ("masked"),
  selection: /** @type {(Region & {isFromList?: boolean}) | null} */ (null),
  /** A box that is being drawn or adjusted, and is not saved yet. `id` is null for a new region. */
  draft: /** @type {{id: number | null, box: Box, usesKeyboard: boolean} | null} */ (null),
  showsOriginal: false,
  isPlaying: false,
  isConnected: true,
  pendingEditCount: 0,
  /** The magnification relative to fitting the viewport, and the image point at its center, as fractions. */
  view: { zoom: 1, x: 0.5, y: 0.5 },
};

/** @type {{keys: string[], listener: () => unknown}[]} */
const subscriptions = [];

/**
 * Call `listener` immediately, and after each update of one of `keys`.
 * @param {(keyof typeof state)[]} keys
 * @param {() => unknown} listener
 */
export function subscribe(keys, listener) {
  subscriptions.push({ keys, listener });
  listener();
}

/** @param {Partial<typeof state>} changes */
export function updateState(changes) {
  Object.assign(state, changes);
  for (const { keys, listener } of subscriptions) {
    if (keys.some((key) => key in changes)) listener();
  }
}

/** Return the selected region with its box in the current frame, if it is in that frame. */
export function getVisibleSelection() {
  return state.frame?.regions.find((region) => region.id === state.selection?.id);
}
