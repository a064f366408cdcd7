/** Loading, prefetching and playing frames. */

/** @import {Frame, Position, Region} from "./api.js" */
import { decodeImage, getJson } from "./api.js";
import { clamp, getElement, showMessage } from "./dom.js";
import { state, subscribe, updateState } from "./state.js";
import { zoomToSelection } from "./viewport.js";

const MAX_CACHED_FRAMES = 8;
const PREVIEW_SIZES = [1280, 1920, 4096, 8192];

/** @type {Map<string, Promise<Frame & {bitmap: ImageBitmap | null}>>} */
const cache = new Map();
const [savedIndex, savedPage] = (location.hash.match(/\d+/g) ?? []).map(Number);
let target = { index: savedIndex ?? 0, page: savedPage ?? 0 };
let stride = 1;
let displayedKey = "";
/** @type {Promise<void> | null} */
let activeLoad = null;
let playbackId = 0;
let hashTimer = 0;

/** @param {Position} position */
function getFrameQuery({ index, page }) {
  const viewport = getElement("viewport");
  const pixelRatio = state.isPlaying ? 1 : devicePixelRatio;
  const displayedSize = Math.max(viewport.clientWidth, viewport.clientHeight) * pixelRatio * state.view.zoom;
  const maxSide = PREVIEW_SIZES.find((size) => size >= 0.85 * displayedSize) ?? Math.max(...PREVIEW_SIZES);
  return { index, page, max_side: maxSide, masked: !state.showsOriginal };
}

/** @param {Position} position */
function getCacheKey(position) {
  return JSON.stringify([getFrameQuery(position), state.status.edit_revision]);
}

/** @param {Position} position */
function loadFrame(position) {
  const key = getCacheKey(position);
  const promise =
    cache.get(key) ??
    getJson("frame", getFrameQuery(position)).then(async (/** @type {Frame} */ frame) => {
      if (frame.is_pending && !state.isPlaying) cache.delete(key);
      return { ...frame, image: "", bitmap: frame.image ? await decodeImage(frame.image) : null };
    });
  promise.catch(() => cache.delete(key));
  cache.delete(key);
  cache.set(key, promise);
  if (cache.size > MAX_CACHED_FRAMES) cache.delete([...cache.keys()][0]);
  return promise;
}

/** Display `target`. Positions that are requested during a load are dropped, except for the last one. */
function displayTarget() {
  activeLoad ??= (async () => {
    do {
      displayedKey = getCacheKey(target);
      const requested = target;
      const frame = await loadFrame(requested);
      if (target === requested) target = { index: frame.index, page: frame.page };
      updateState({ frame });
      if (frame.is_pending) cache.delete(displayedKey);
    } while (displayedKey !== getCacheKey(target));
    prefetchFrames();
    clearTimeout(hashTimer);
    hashTimer = setTimeout(() => history.replaceState(null, "", `#${target.index}.${target.page}`), 200);
  })().finally(() => (activeLoad = null));
  return activeLoad;
}

function prefetchFrames() {
  if (state.view.zoom > 1 && !state.status.is_video) return;
  for (const index of [target.index + stride, target.index + 2 * stride]) {
    if (index >= 0 && index < state.status.frame_count) loadFrame({ index, page: 0 });
  }
}

/** @param {Position} position */
export function goToPosition({ index, page }) {
  const lastIndex = Math.max(state.status.frame_count - 1, 0);
  const isOtherImage = !state.status.is_video && index !== target.index;
  target = { index: clamp(index, 0, lastIndex), page };
  // A face is deselected when its image is left, so that no key edits a face that is not displayed.
  const keepsSelection = state.status.is_video || (state.selection?.index === index && state.selection.page === page);
  updateState({
    draft: null,
    ...(!keepsSelection && { selection: null }),
    ...(isOtherImage && { view: { zoom: 1, x: 0.5, y: 0.5 } }),
  });
  return displayTarget();
}

/**
 * Display and select `region`. If the view is zoomed, it zooms to the region.
 * @param {Region} region
 */
export async function goToRegion(region) {
  const wasZoomed = state.view.zoom > 1;
  pausePlayback();
  const load = goToPosition(region);
  updateState({ selection: { ...region, isFromList: true }, view: { zoom: 1, x: 0.5, y: 0.5 } });
  await load;
  if (wasZoomed) zoomToSelection();
}

/**
 * Move by `offset` frames. A single step goes through the pages of a multi-page image.
 * @param {number} offset
 */
export function stepFrames(offset) {
  pausePlayback();
  stride = offset;
  const page = target.page + offset;
  const pageCount = state.frame?.index === target.index ? state.frame.page_count : 1;
  if (Math.abs(offset) === 1 && page >= 0 && page < pageCount) return goToPosition({ index: target.index, page });
  const index = clamp(target.index + offset, 0, state.status.frame_count - 1);
  if (index !== target.index) return goToPosition({ index, page: 0 });
}

export function pausePlayback() {
  playbackId += 1;
  if (state.isPlaying) updateState({ isPlaying: false });
}

/** Play without dropping a frame at speeds up to 1: a slow machine plays more slowly instead. */
export async function togglePlayback() {
  if (state.isPlaying) return pausePlayback();
  const currentId = playbackId;
  updateState({ isPlaying: true });
  try {
    if (target.index >= state.status.frame_count - 1) await goToPosition({ index: 0, page: 0 });
    let dueTime = performance.now();
    while (currentId === playbackId && state.frame && target.index < state.status.frame_count - 1) {
      const speed = Number(getElement("speed", HTMLSelectElement).value);
      stride = Math.ceil(speed);
      const position = { index: Math.min(target.index + stride, state.status.frame_count - 1), page: 0 };
      const intervalMs = (1000 * ((await loadFrame(position)).time - state.frame.time)) / speed;
      dueTime = Math.max(dueTime + intervalMs, performance.now() - 100);
      await new Promise((resolve) => setTimeout(resolve, dueTime - performance.now()));
      if (currentId === playbackId) await goToPosition(position);
    }
  } finally {
    if (currentId === playbackId) pausePlayback();
  }
}

/** Resolve once the requested frame is displayed. */
export async function waitForFrame() {
  await activeLoad;
}

export function initializeNavigation() {
  subscribe(["status", "showsOriginal", "view", "isPlaying"], () => {
    if (displayedKey !== getCacheKey(target) || state.frame?.is_pending || !state.frame) {
      displayTarget().catch((error) => showMessage(error.message));
    }
  });
  const scrubber = getElement("scrubber", HTMLInputElement);
  scrubber.addEventListener("input", () => goToPosition({ index: scrubber.valueAsNumber, page: 0 }));
  subscribe(["frame", "status"], () => {
    scrubber.hidden = state.status.is_video || state.status.frame_count < 2;
    scrubber.max = String(state.status.frame_count - 1);
    scrubber.valueAsNumber = target.index;
  });
}
