/** Every command, with its keys. The buttons, the keyboard handler and the help dialog all use this table. */

import { postJson } from "./api.js";
import { nudgeDraft, startAdjusting, startDrawing } from "./box-editor.js";
import { clamp, createElement, getElement, showMessage } from "./dom.js";
import { commitDraft, editSelection, stepHistory } from "./edits.js";
import { showExportDialog } from "./export-dialog.js";
import { stepFrames, togglePlayback, waitForFrame } from "./navigation.js";
import { selectNeighbor, showGroup } from "./region-list.js";
import { state, subscribe, updateState } from "./state.js";
import { zoomTimeline } from "./timeline.js";
import { toggleZoom, zoomTo } from "./viewport.js";

/**
 * @typedef {object} Command
 * @property {string[]} keys The first is shown on the command's button.
 * @property {string} help
 * @property {() => unknown} run
 * @property {boolean} [isVideoOnly]
 * @property {boolean} [isQueued] Whether it depends on the result of the previous queued command, and waits for it.
 * @property {() => boolean} [isEnabled]
 * @property {() => boolean} [isPressed]
 */

/** @type {Record<string, string>} */
const KEY_NAMES = {
  ArrowLeft: "←",
  ArrowRight: "→",
  ArrowUp: "↑",
  ArrowDown: "↓",
  " ": "Space",
  Escape: "Esc",
  Delete: "Del",
};
const queued = { isQueued: true };
const videoOnly = { isVideoOnly: true };

/** @type {(keys: string[], group: typeof state.group, help: string) => Command} */
const createListCommand = (keys, group, help) => ({
  keys,
  help,
  run: () => showGroup(group),
  isPressed: () => state.group === group,
  ...queued,
});

/** @type {Record<string, Command>} */
const COMMANDS = {
  previousFrame: { keys: ["←"], help: "Previous image or frame", run: () => stepFrames(-1) },
  nextFrame: { keys: ["→"], help: "Next image or frame", run: () => stepFrames(1) },
  skipBackward: { keys: ["Shift+←"], help: "Back 10", run: () => stepFrames(-10) },
  skipForward: { keys: ["Shift+→"], help: "Forward 10", run: () => stepFrames(10) },
  pageBackward: { keys: ["PageUp"], help: "Back 300", run: () => stepFrames(-300) },
  pageForward: { keys: ["PageDown"], help: "Forward 300", run: () => stepFrames(300) },
  firstFrame: { keys: ["Home"], help: "First", run: () => stepFrames(-state.status.frame_count) },
  lastFrame: { keys: ["End"], help: "Last", run: () => stepFrames(state.status.frame_count) },
  togglePlayback: { keys: ["Space"], help: "Play or pause", run: togglePlayback, ...videoOnly },
  slower: { keys: [","], help: "Play slower", run: () => changeSpeed(-1), ...videoOnly },
  faster: { keys: ["."], help: "Play faster", run: () => changeSpeed(1), ...videoOnly },
  listMasked: createListCommand(["1"], "masked", "List the masked faces"),
  listCandidates: createListCommand(["2"], "candidate", "List the candidates"),
  listUnmasked: createListCommand(["3"], "unmasked", "List the unmasked faces"),
  nextRegion: { keys: ["↓", "J"], help: "Next in the list", run: () => selectNeighbor(1), ...queued },
  previousRegion: { keys: ["↑", "K"], help: "Previous in the list", run: () => selectNeighbor(-1), ...queued },
  cycleSelection: { keys: ["C"], help: "Select the next face in this image", run: cycleSelection, ...queued },
  mask: {
    keys: ["A"],
    help: "Accept a candidate, or mask again",
    run: () => editSelection("mask"),
    isEnabled: () => state.selection?.group !== "masked",
    ...queued,
  },
  unmask: {
    keys: ["U"],
    help: "Leave unmasked",
    run: () => editSelection("unmask"),
    isEnabled: () => state.selection?.group === "masked",
    ...queued,
  },
  delete: { keys: ["Del", "Backspace"], help: "Delete", run: () => editSelection("delete"), ...queued },
  draw: { keys: ["N"], help: "New mask", run: startDrawing, ...queued },
  adjust: { keys: ["M"], help: "Move or resize with the arrow keys", run: startAdjusting, ...queued },
  trimStart: {
    keys: ["B"],
    help: "Begin the track at this frame",
    run: () => editSelection("trim_start"),
    ...videoOnly,
    ...queued,
  },
  split: {
    keys: ["S"],
    help: "Split the track at this frame",
    run: () => editSelection("split"),
    ...videoOnly,
    ...queued,
  },
  trimEnd: {
    keys: ["E"],
    help: "End the track at this frame",
    run: () => editSelection("trim_end"),
    ...videoOnly,
    ...queued,
  },
  cancel: { keys: ["Esc"], help: "Cancel, deselect, or stop tracking", run: cancel },
  undo: {
    keys: ["Ctrl+Z"],
    help: "Undo",
    run: () => stepHistory("undo"),
    isEnabled: () => state.status.can_undo,
    ...queued,
  },
  redo: {
    keys: ["Ctrl+Y", "Ctrl+Shift+Z"],
    help: "Redo",
    run: () => stepHistory("redo"),
    isEnabled: () => state.status.can_redo,
    ...queued,
  },
  toggleOriginal: {
    keys: ["V"],
    help: "Show the original, without masks",
    run: () => updateState({ showsOriginal: !state.showsOriginal }),
    isPressed: () => state.showsOriginal,
  },
  toggleZoom: {
    keys: ["Z"],
    help: "Zoom to the selection, or back",
    run: toggleZoom,
    ...queued,
    isPressed: () => state.view.zoom > 1,
  },
  zoomIn: { keys: ["+", "="], help: "Zoom in", run: () => zoomTo(state.view.zoom * 1.5) },
  zoomOut: { keys: ["-"], help: "Zoom out", run: () => zoomTo(state.view.zoom / 1.5) },
  zoomTimelineIn: { keys: ["]"], help: "Zoom the timeline in", run: () => zoomTimeline(2), ...videoOnly },
  zoomTimelineOut: { keys: ["["], help: "Zoom the timeline out", run: () => zoomTimeline(0.5), ...videoOnly },
  showExport: { keys: ["X"], help: "Export", run: showExportDialog, ...queued },
  showHelp: { keys: ["?"], help: "Show the shortcuts", run: () => getElement("help", HTMLDialogElement).showModal() },
};
const availableCommands = Object.values(COMMANDS).filter((command) => state.status.is_video || !command.isVideoOnly);
let queue = Promise.resolve();
let queuedCount = 0;

/** @param {number} step */
function changeSpeed(step) {
  const select = getElement("speed", HTMLSelectElement);
  select.selectedIndex = clamp(select.selectedIndex + step, 0, select.length - 1);
}

function cycleSelection() {
  const regions = [...(state.frame?.regions ?? [])].sort((first, second) => first.box[0] - second.box[0]);
  const index = regions.findIndex((region) => region.id === state.selection?.id);
  updateState({ selection: regions[(index + 1) % regions.length] ?? null, draft: null });
  zoomTo(state.view.zoom);
}

function cancel() {
  if (state.status.tracking.state === "running") return postJson("stop-tracking");
  updateState(state.draft ? { draft: null } : { selection: null });
}

/** @param {Command} command */
function runCommand(command) {
  // Other commands keep their order too, except that they do not wait for a box to be tracked.
  const canWait = queuedCount > 0 && state.status.tracking.state !== "running";
  if (!command.isQueued && !canWait) return command.run();
  queuedCount += 1;
  queue = queue
    .then(waitForFrame)
    .then(async () => {
      const result = command.isEnabled?.() !== false && command.run();
      if (command.isQueued) await result;
    })
    .catch((error) => showMessage(error.message))
    .finally(() => (queuedCount -= 1));
}

/** Return the name of the pressed key as `Command.keys` spells it. @param {KeyboardEvent} event */
function getKeyName(event) {
  const isSymbol = /^[^a-z ]$/i.test(event.key);
  const name = KEY_NAMES[event.key] ?? (event.key.length === 1 ? event.key.toUpperCase() : event.key);
  return `${event.ctrlKey || event.metaKey ? "Ctrl+" : ""}${event.shiftKey && !isSymbol ? "Shift+" : ""}${name}`;
}

/** @param {KeyboardEvent} event */
function handleKeyDown(event) {
  const name = getKeyName(event);
  if (document.querySelector("dialog[open]")) return;
  if (state.draft?.usesKeyboard && (name === "Enter" || nudgeDraft(event))) {
    if (name === "Enter") commitDraft();
    return event.preventDefault();
  }
  const activatesControl = ["Space", "Enter"].includes(name) && document.activeElement?.matches("button, select");
  const command = availableCommands.find(({ keys }) => keys.includes(name));
  if (!command || activatesControl || (event.altKey && event.key.length > 1)) return;
  event.preventDefault();
  // A held key must not queue edits or requests that continue after its release.
  const isRepeatable = !command.isQueued || /^[↑↓JK]$/.test(name);
  if (!event.repeat || (isRepeatable && queuedCount === 0)) runCommand(command);
}

export function initializeCommands() {
  addEventListener("keydown", handleKeyDown);
  // After a click, the focus returns to the page, so that Space plays instead of repeating the click.
  addEventListener("click", (event) => {
    if (event.detail && document.activeElement?.matches("button:not(dialog *)"))
      /** @type {HTMLElement} */ (document.activeElement).blur();
  });
  getElement("speed").addEventListener("change", () => getElement("speed").blur());
  for (const button of document.querySelectorAll("button")) {
    const command = COMMANDS[button.dataset.command ?? ""];
    if (!command) continue;
    button.title = command.help;
    button.appendChild(createElement("kbd", command.keys[0])).ariaHidden = "true";
    button.addEventListener("click", () => runCommand(command));
    subscribe(["status", "selection", "group", "showsOriginal", "view"], () => {
      button.disabled = command.isEnabled?.() === false;
      if (command.isPressed) button.ariaPressed = String(command.isPressed());
    });
  }
  for (const { keys, help } of availableCommands) {
    const row = getElement("shortcuts").appendChild(createElement("div"));
    row.appendChild(createElement("dt")).append(createElement("kbd", keys[0]));
    row.append(createElement("dd", help));
  }
}
