/** The export dialog: a summary to confirm, then progress and the result. */

import { getJson, postJson } from "./api.js";
import { createElement, formatCount, getElement } from "./dom.js";
import { pausePlayback } from "./navigation.js";
import { state, subscribe, updateState } from "./state.js";

const dialog = getElement("export", HTMLDialogElement);
const startButton = getElement("export-start", HTMLButtonElement);
let existingCount = 0;
let hasStarted = false;

export async function showExportDialog() {
  pausePlayback();
  existingCount = (await getJson("existing-outputs")).count;
  hasStarted = state.status.export.state === "running";
  renderDialog();
  dialog.showModal();
}

function describeResult() {
  const { detection, export: task, is_video: isVideo } = state.status;
  if (detection.state === "running") return "Export is available when detection has finished.";
  if (detection.state === "failed") return "Detection failed, so nothing can be exported.";
  if (!hasStarted) return "";
  if (task.state === "failed") return "The export failed.";
  const unit = isVideo ? "frame" : "image";
  if (task.state === "running")
    return `${task.done_count.toLocaleString("en")} of ${formatCount(task.total_count, unit)}`;
  const failures = task.errors.length ? ` ${formatCount(task.errors.length, unit)} could not be written.` : "";
  return `Exported ${formatCount(task.done_count - task.errors.length, unit)}.${failures}`;
}

function renderDialog() {
  const { counts, detection, export: task, is_video: isVideo, output, warnings } = state.status;
  const noun = isVideo ? "track" : "face";
  const summary = [
    `${formatCount(counts.masked, noun)} masked`,
    `${formatCount(counts.unmasked, noun)} left unmasked`,
    `${formatCount(counts.candidate, "candidate")} not accepted, and so not masked`,
    ...(existingCount && !hasStarted ? [`${formatCount(existingCount, "existing file")} will be replaced`] : []),
    ...warnings,
  ];
  const errors = hasStarted ? task.errors : detection.errors;
  getElement("export-path").textContent = output;
  getElement("export-summary").replaceChildren(...summary.map((text) => createElement("li", text)));
  getElement("export-errors").replaceChildren(...errors.map((text) => createElement("li", text)));
  getElement("export-result").textContent = describeResult();
  Object.assign(getElement("export-progress"), {
    hidden: !hasStarted,
    max: task.total_count || 1,
    value: task.done_count,
  });
  startButton.textContent = existingCount ? "Replace and export" : "Export";
  startButton.disabled = detection.state !== "done";
  startButton.hidden = hasStarted;
}

export function initializeExportDialog() {
  subscribe(["status"], () => dialog.open && renderDialog());
  startButton.addEventListener("click", async () => {
    try {
      const status = await postJson("export", { overwrite: existingCount > 0 });
      hasStarted = true;
      updateState({ status });
      getElement("export-close").focus();
    } catch (error) {
      getElement("export-result").textContent = /** @type {Error} */ (error).message;
    }
  });
}
