/** The header, the toolbars' labels and the notice above the image. */

import { formatCount, formatRegion, formatTime, getElement } from "./dom.js";
import { state, subscribe } from "./state.js";

function renderHeader() {
  const { status, isConnected, pendingEditCount } = state;
  const tasks = { Tracking: status.tracking, Exporting: status.export, "Detecting faces": status.detection };
  const [label, task] = Object.entries(tasks).find(([, { state }]) => state === "running") ?? [];
  getElement("task").hidden = !task;
  if (task) {
    const progress = getElement("task-progress");
    if (task.total_count) Object.assign(progress, { max: task.total_count, value: task.done_count });
    else progress.removeAttribute("value");
    const total = task.total_count ? ` of ${task.total_count.toLocaleString("en")}` : "";
    getElement("task-label").textContent = `${label}: ${task.done_count.toLocaleString("en")}${total}`;
  }
  const savedText = status.is_exported ? "Saved and exported" : "Saved";
  const saveState = getElement("save-state");
  saveState.textContent = !isConnected ? "Disconnected" : pendingEditCount ? "Saving…" : savedText;
  saveState.classList.toggle("failed", !isConnected);
  getElement("source-name").textContent = status.source;
}

function renderToolbars() {
  const { status, selection, frame, isPlaying } = state;
  /** @type {Record<string, boolean>} */
  const conditions = { video: status.is_video, selection: !!selection, track: status.is_video && !!selection };
  for (const element of document.querySelectorAll("[data-requires]")) {
    element.toggleAttribute("hidden", !conditions[element.getAttribute("data-requires") ?? ""]);
  }
  const label = getElement("selection-label");
  label.className = selection?.group ?? "";
  label.textContent = selection ? formatRegion(selection) : "Click a face to change it, or drag to mask anything else.";
  /** @type {Text} */ (getElement("play").firstChild).data = isPlaying ? "Pause" : "Play";
  if (!frame) return;
  const position = `${(frame.index + 1).toLocaleString("en")} of ${status.frame_count.toLocaleString("en")}`;
  const page = frame.page_count > 1 ? `, frame ${frame.page + 1} of ${frame.page_count}` : "";
  getElement("position").textContent = status.is_video ? formatTime(frame.time) : position + page;
  getElement("frame-name").textContent = status.is_video ? `frame ${position}` : frame.name;
}

function getNotice() {
  const { status, frame, draft } = state;
  if (!state.isConnected) return "The server has stopped. Your edits are saved: run the same command to resume.";
  if (status.tracking.state === "running") {
    return `Tracking the box in both directions: ${formatCount(status.tracking.done_count, "frame")}. Esc stops here.`;
  }
  if (draft?.usesKeyboard) return "Arrows move, Shift+arrows resize, Alt makes fine steps. Enter saves, Esc cancels.";
  if (frame?.error) return frame.error;
  if (status.detection.state === "failed") return `Detection failed: ${status.detection.errors.at(-1)}`;
  if (frame?.is_pending) return "Detection is still running: the masks here are not final.";
  return state.showsOriginal ? "Original, without masks. V shows the result." : "";
}

export function initializeStatusBars() {
  subscribe(["status", "isConnected", "pendingEditCount"], renderHeader);
  subscribe(["status", "selection", "frame", "isPlaying"], renderToolbars);
  subscribe(["status", "frame", "draft", "showsOriginal", "isConnected"], () => {
    Object.assign(getElement("frame-notice"), { textContent: getNotice(), hidden: !getNotice() });
  });
}
