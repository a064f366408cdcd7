/** Rendering the frame and its region outlines, with zoom and pan. The server renders the masks. */

/** @import {Box, Region} from "./api.js" */
import { clamp, createElement, formatRegion, getElement } from "./dom.js";
import { getVisibleSelection, state, subscribe, updateState } from "./state.js";

const MAX_ZOOM = 32;
const PADDING = 12;
/** Each corner handle, as the indices of the box coordinates that it moves. */
const HANDLE_EDGES = ["01", "21", "03", "23"];

const viewport = getElement("viewport");
const stage = getElement("stage");

/** Convert a pointer event's position to image pixels. @param {MouseEvent} event */
export function toImagePoint(event) {
  const { left, top, width, height } = stage.getBoundingClientRect();
  const frame = state.frame ?? { width: 1, height: 1 };
  return [((event.clientX - left) / width) * frame.width, ((event.clientY - top) / height) * frame.height];
}

/** Return the number of CSS pixels per image pixel, along x and y. */
export function getScales(zoom = state.view.zoom) {
  const { width, height, pixel_aspect: aspect } = state.frame ?? { width: 1, height: 1, pixel_aspect: 1 };
  const scale =
    zoom *
    Math.min((viewport.clientWidth - 2 * PADDING) / (width * aspect), (viewport.clientHeight - 2 * PADDING) / height);
  return [scale * aspect, scale];
}

/** Set the view, constrained so that the image fills as much of the viewport as it can. @param {typeof state.view} view */
export function setView({ zoom, x, y }) {
  if (!state.frame) return;
  zoom = clamp(zoom, 1, MAX_ZOOM);
  const minX = Math.min(0.5, (viewport.clientWidth / 2 - PADDING) / (state.frame.width * getScales(zoom)[0]));
  const minY = Math.min(0.5, (viewport.clientHeight / 2 - PADDING) / (state.frame.height * getScales(zoom)[1]));
  updateState({ view: { zoom, x: clamp(x, minX, 1 - minX), y: clamp(y, minY, 1 - minY) } });
}

/** Zoom to `zoom`, centered on the draft or the selection if there is one. @param {number} zoom */
export function zoomTo(zoom) {
  const box = (state.draft ?? getVisibleSelection())?.box;
  if (!box || !state.frame) return setView({ ...state.view, zoom });
  setView({ zoom, x: (box[0] + box[2]) / 2 / state.frame.width, y: (box[1] + box[3]) / 2 / state.frame.height });
}

export function zoomToSelection() {
  const box = getVisibleSelection()?.box;
  const selectionZoom = box ? viewport.clientHeight / (4 * Math.max(box[3] - box[1], 40) * getScales(1)[1]) : 3;
  zoomTo(Math.max(selectionZoom, 1.2));
}

export function toggleZoom() {
  if (state.view.zoom > 1) zoomTo(1);
  else zoomToSelection();
}

function layOutStage() {
  if (!state.frame) return;
  const width = state.frame.width * getScales()[0];
  const height = state.frame.height * getScales()[1];
  stage.style.width = `${width}px`;
  stage.style.height = `${height}px`;
  stage.style.left = `${viewport.clientWidth / 2 - state.view.x * width}px`;
  stage.style.top = `${viewport.clientHeight / 2 - state.view.y * height}px`;
}

function drawImage() {
  const bitmap = state.frame?.bitmap;
  const canvas = getElement("image", HTMLCanvasElement);
  stage.hidden = !bitmap;
  if (!bitmap) return;
  if (canvas.width !== bitmap.width || canvas.height !== bitmap.height) {
    Object.assign(canvas, { width: bitmap.width, height: bitmap.height });
  }
  canvas.getContext("2d", { alpha: false })?.drawImage(bitmap, 0, 0);
}

/**
 * @param {Box} box
 * @param {string} className
 */
function createOutline(box, className) {
  const { width, height } = state.frame ?? { width: 1, height: 1 };
  const element = createElement("div", "", `region ${className}`);
  element.style.left = `${(100 * box[0]) / width}%`;
  element.style.top = `${(100 * box[1]) / height}%`;
  element.style.width = `${(100 * (box[2] - box[0])) / width}%`;
  element.style.height = `${(100 * (box[3] - box[1])) / height}%`;
  return element;
}

/** @param {Region} region */
function createRegionOutline(region) {
  const isSelected = region.id === state.selection?.id;
  const box = state.draft?.id === region.id ? state.draft.box : region.box;
  const element = createOutline(box, `${region.group} ${isSelected ? "selected" : ""}`);
  element.dataset.id = String(region.id);
  element.classList.toggle("highlighted", isSelected && !!state.selection?.isFromList && !state.isPlaying);
  element.classList.toggle("dimmed", region.group === "candidate" && state.group !== "candidate" && !isSelected);
  if (isSelected) element.append(createElement("span", formatRegion(region)));
  else if (state.status.is_video && region.group !== "candidate")
    element.append(createElement("span", `#${region.id}`));
  for (const edges of isSelected ? HANDLE_EDGES : []) element.appendChild(createElement("i")).dataset.edges = edges;
  return element;
}

function drawOutlines() {
  if (!state.frame) return;
  /** @type {(region: Region) => number} */
  const getArea = ({ box }) => (box[2] - box[0]) * (box[3] - box[1]);
  // Small regions come last, so that they receive clicks inside large ones.
  const regions = [...state.frame.regions].sort((first, second) => getArea(second) - getArea(first));
  getElement("overlay").replaceChildren(
    ...state.frame.provisional_boxes.map((box) => createOutline(box, "masked provisional")),
    ...regions.map(createRegionOutline),
    ...(state.draft?.id === null ? [createOutline(state.draft.box, "masked selected")] : []),
  );
}

/** Zoom about the pointer. @param {WheelEvent} event */
function handleWheel(event) {
  event.preventDefault();
  if (!state.frame) return;
  const [pointX, pointY] = toImagePoint(event);
  const { zoom, x, y } = state.view;
  const newZoom = clamp(zoom * Math.exp(-event.deltaY / 400), 1, MAX_ZOOM);
  const weight = 1 - zoom / newZoom;
  setView({
    zoom: newZoom,
    x: x + weight * (pointX / state.frame.width - x),
    y: y + weight * (pointY / state.frame.height - y),
  });
}

export function initializeViewport() {
  subscribe(["frame"], drawImage);
  subscribe(["frame", "view"], layOutStage);
  subscribe(["frame", "selection", "draft", "group"], drawOutlines);
  new ResizeObserver(layOutStage).observe(viewport);
  viewport.addEventListener("wheel", handleWheel, { passive: false });
}
