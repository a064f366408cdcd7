/** The thumbnail list. Only the visible rows exist in the DOM, so its cost does not depend on its length. */

/** @import {Region} from "./api.js" */
import { getJson, getThumbnailUrl } from "./api.js";
import { createElement, formatRegion, getElement } from "./dom.js";
import { goToRegion } from "./navigation.js";
import { state, subscribe, updateState } from "./state.js";

const COLUMN_COUNT = 3;
const CELL_SIZE = 100;
// A browser opens six connections per host; the others stay free for frames and edits.
const MAX_THUMBNAIL_REQUESTS = 2;
const DESCRIPTIONS = {
  masked: "Lowest score first.",
  candidate: "Below the threshold. A accepts one.",
  unmasked: "These stay visible in the export.",
};

const list = getElement("list");
const content = getElement("list-content");
/** @type {Map<string, {element: HTMLButtonElement, region: Region, isRequested: boolean}>} */
let cells = new Map();
let requestCount = 0;
let renderedQuery = "";
let isLoading = false;

async function loadVisibleRows() {
  const offset = Math.floor(list.scrollTop / CELL_SIZE) * COLUMN_COUNT;
  const limit = (Math.ceil(list.clientHeight / CELL_SIZE) + 1) * COLUMN_COUNT;
  const query = JSON.stringify([state.group, offset, limit, state.status.revision]);
  if (isLoading || query === renderedQuery) return;
  isLoading = true;
  try {
    renderCells(await getJson("regions", { group: state.group, offset, limit }), offset);
    renderedQuery = query;
  } finally {
    isLoading = false;
  }
  await loadVisibleRows();
}

/**
 * @param {Region[]} regions
 * @param {number} offset The rank of the first of `regions` in the list.
 */
function renderCells(regions, offset) {
  const previousCells = cells;
  cells = new Map();
  regions.forEach((region, index) => {
    const key = JSON.stringify(region);
    const cell = previousCells.get(key) ?? { element: createCell(region), region, isRequested: false };
    previousCells.delete(key);
    cell.element.style.left = `${(index % COLUMN_COUNT) * CELL_SIZE}px`;
    cell.element.style.top = `${Math.floor((offset + index) / COLUMN_COUNT) * CELL_SIZE}px`;
    cells.set(key, cell);
  });
  for (const { element } of previousCells.values()) element.remove();
  highlightSelection();
  loadThumbnails();
}

/** @param {Region} region */
function createCell(region) {
  const element = createElement("button", "", `thumbnail ${region.group}`);
  element.tabIndex = -1;
  element.append(Object.assign(createElement("img"), { alt: "" }), createElement("span", formatRegion(region)));
  element.addEventListener("click", () => goToRegion(region));
  return content.appendChild(element);
}

async function loadThumbnails() {
  const cell = [...cells.values()].find(({ isRequested }) => !isRequested);
  if (!cell || requestCount >= MAX_THUMBNAIL_REQUESTS) return;
  cell.isRequested = true;
  requestCount += 1;
  loadThumbnails();
  const image = /** @type {HTMLImageElement} */ (cell.element.firstChild);
  image.src = getThumbnailUrl(cell.region);
  // Loading fails if the region was deleted since the list was loaded.
  await image.decode().then(
    () => cell.element.classList.add("loaded"),
    () => null,
  );
  requestCount -= 1;
  loadThumbnails();
}

function highlightSelection() {
  for (const { element, region } of cells.values()) element.ariaCurrent = String(region.id === state.selection?.id);
}

/**
 * Go to the region that follows or precedes `origin` in the list, or to the first if `origin` is in another list.
 * @param {1 | -1} step
 * @param {Region | null} origin
 */
export async function selectNeighbor(step, origin = state.selection) {
  const cursor = origin?.group === state.group && {
    id: origin.id,
    ...(origin.score !== null && { score: origin.score }),
  };
  const { rank, region } = await getJson("neighbor", { group: state.group, step, ...cursor });
  if (!region) return;
  const top = Math.floor(rank / COLUMN_COUNT) * CELL_SIZE;
  list.scrollTop = Math.min(top, Math.max(list.scrollTop, top + CELL_SIZE - list.clientHeight));
  await goToRegion(region);
}

/** @param {Region["group"]} group */
export function showGroup(group) {
  list.scrollTop = 0;
  updateState({ group });
}

export function initializeRegionList() {
  list.addEventListener("scroll", loadVisibleRows);
  new ResizeObserver(loadVisibleRows).observe(list);
  subscribe(["selection"], highlightSelection);
  subscribe(["status", "group"], () => {
    const { counts } = state.status;
    for (const [group, count] of Object.entries(counts)) {
      getElement(`${group}-count`).textContent = count.toLocaleString("en");
    }
    getElement("list-description").textContent = DESCRIPTIONS[state.group];
    content.style.height = `${Math.ceil(counts[state.group] / COLUMN_COUNT) * CELL_SIZE}px`;
    loadVisibleRows();
  });
}
