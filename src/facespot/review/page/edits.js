/** Sending edits. The server saves each one before it responds. */

/** @import {EditResult} from "./api.js" */
import { postJson } from "./api.js";
import { showMessage } from "./dom.js";
import { goToPosition, pausePlayback, waitForFrame } from "./navigation.js";
import { selectNeighbor } from "./region-list.js";
import { state, updateState } from "./state.js";

/**
 * @param {string} path
 * @param {object} [body]
 */
async function sendEdit(path, body) {
  pausePlayback();
  updateState({ pendingEditCount: state.pendingEditCount + 1 });
  try {
    const result = /** @type {EditResult} */ (await postJson(path, body));
    updateState({ status: result.status, selection: result.region });
    await waitForFrame();
    return result;
  } finally {
    updateState({ pendingEditCount: state.pendingEditCount - 1 });
  }
}

/**
 * Apply `action` to the selected region at the current frame.
 * @param {"mask" | "unmask" | "delete" | "split" | "trim_start" | "trim_end"} action
 */
export async function editSelection(action) {
  const { selection, frame } = state;
  if (!selection || !frame) return;
  const { region } = await sendEdit("edit", { action, id: selection.id, index: frame.index, page: frame.page });
  // When the user is going through a list and the region leaves it, continue with the next one.
  if (selection.isFromList && selection.group === state.group && region?.group !== state.group) {
    await selectNeighbor(1, selection);
  }
}

export async function commitDraft() {
  const { draft, frame } = state;
  if (!draft || !frame) return;
  const action = draft.id === null ? "add" : "move";
  try {
    updateState({ draft: { ...draft, usesKeyboard: false } });
    await sendEdit("edit", { action, id: draft.id, box: draft.box, index: frame.index, page: frame.page });
  } finally {
    if (state.draft?.box === draft.box) updateState({ draft: null });
  }
}

/** @param {"undo" | "redo"} direction */
export async function stepHistory(direction) {
  const { position } = await sendEdit(direction);
  if (position) await goToPosition(position);
  else showMessage(`Nothing to ${direction}.`);
}
