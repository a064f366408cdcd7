/** The entry point: initializes the views and polls the server's status. */

/** @import {Status} from "./api.js" */
import { getJson } from "./api.js";
import { initializeBoxEditor } from "./box-editor.js";
import { initializeCommands } from "./commands.js";
import { showMessage } from "./dom.js";
import { initializeExportDialog } from "./export-dialog.js";
import { initializeNavigation } from "./navigation.js";
import { initializeRegionList } from "./region-list.js";
import { state, updateState } from "./state.js";
import { initializeStatusBars } from "./status-bars.js";
import { initializeTimeline } from "./timeline.js";
import { initializeViewport } from "./viewport.js";

const POLL_INTERVAL_MS = 300;

async function pollStatus() {
  const status = /** @type {Status | null} */ (await getJson("status").catch(() => null));
  if (state.isConnected !== !!status) updateState({ isConnected: !!status });
  // The response to an edit can overtake this one.
  const isCurrent = status && status.revision >= state.status.revision;
  if (isCurrent && JSON.stringify(status) !== JSON.stringify(state.status)) updateState({ status });
  setTimeout(pollStatus, POLL_INTERVAL_MS);
}

addEventListener("unhandledrejection", (event) => showMessage(event.reason.message));
initializeStatusBars();
initializeCommands();
initializeViewport();
initializeBoxEditor();
initializeNavigation();
initializeRegionList();
initializeExportDialog();
if (state.status.is_video) initializeTimeline();
if (state.status.warnings.length) showMessage(state.status.warnings.join(" "));
setTimeout(pollStatus, POLL_INTERVAL_MS);
