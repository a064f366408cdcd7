/** The timeline of a video: a bar for each track, and the playhead. */

/** @import {Span} from "./api.js" */
import { getJson } from "./api.js";
import { clamp, formatTime, getContext, getElement } from "./dom.js";
import { goToPosition, pausePlayback } from "./navigation.js";
import { state, subscribe, updateState } from "./state.js";

const RULER_HEIGHT = 26;
const MAX_ROW_HEIGHT = 26;
const PADDING = 12;
const TICK_INTERVALS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600];

const canvas = getElement("timeline", HTMLCanvasElement);
/** The ruler and the bars, which are not redrawn while only the playhead moves. */
const background = document.createElement("canvas");
/** @type {(Span & {row: number})[]} */
let spans = [];
let rowHeight = MAX_ROW_HEIGHT;
let loadedKey = "";
let zoom = 1;
let startTime = 0;
let seekId = 0;

const getVisibleDuration = () => Math.max(state.status.duration, 0.1) / zoom;
/** @type {(time: number) => number} */
const toX = (time) => PADDING + ((time - startTime) / getVisibleDuration()) * (canvas.clientWidth - 2 * PADDING);
/** @type {(x: number) => number} */
const toTime = (x) => startTime + ((x - PADDING) / (canvas.clientWidth - 2 * PADDING)) * getVisibleDuration();
/** @type {(name: string) => string} */
const getColor = (name) => getComputedStyle(canvas).getPropertyValue(`--${name}`);

/** Load the tracks, and put each in the first row that is free at its start. */
async function loadSpans() {
  const key = `${state.status.revision} ${state.group === "candidate"}`;
  if (key === loadedKey) return;
  loadedKey = key;
  const loaded = /** @type {Span[]} */ (await getJson("timeline"));
  if (key !== loadedKey) return;
  /** @type {number[]} */
  const rowEndTimes = [];
  spans = loaded
    .filter((span) => span.group !== "candidate" || state.group === "candidate")
    .sort((first, second) => first.start - second.start)
    .map((span) => {
      const freeRow = rowEndTimes.findIndex((endTime) => endTime < span.start);
      const row = freeRow < 0 ? rowEndTimes.length : freeRow;
      rowEndTimes[row] = span.end;
      return { ...span, row };
    });
  rowHeight = Math.min(MAX_ROW_HEIGHT, (canvas.clientHeight - RULER_HEIGHT - 6) / rowEndTimes.length);
  drawBackground();
}

function drawBackground() {
  const size = { width: canvas.clientWidth * devicePixelRatio, height: canvas.clientHeight * devicePixelRatio };
  if (!size.width) return;
  Object.assign(canvas, size);
  const context = getContext(Object.assign(background, size));
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "11px system-ui, sans-serif";
  context.textBaseline = "middle";
  const interval = TICK_INTERVALS.find((seconds) => toX(seconds) - toX(0) >= 70) ?? 7200;
  for (let tick = Math.ceil(startTime / interval); toX(tick * interval) < canvas.clientWidth; tick += 1) {
    const x = Math.round(toX(tick * interval));
    context.fillStyle = getColor("border");
    context.fillRect(x, 6, 1, canvas.clientHeight);
    context.fillStyle = getColor("muted");
    context.fillText(formatTime(tick * interval, interval < 1 ? 1 : 0), x + 5, 13);
  }
  const colors = { masked: getColor("masked"), candidate: getColor("candidate"), unmasked: getColor("unmasked") };
  for (const span of spans) {
    const left = Math.max(toX(span.start), -2);
    const right = Math.min(toX(span.end), canvas.width);
    if (right < 0 || left > canvas.width) continue;
    const top = RULER_HEIGHT + span.row * rowHeight;
    const isSelected = span.id === state.selection?.id;
    context.beginPath();
    context.roundRect(left, top, Math.max(right - left, 3), rowHeight * 0.82, 3);
    context.globalAlpha = isSelected ? 1 : 0.72;
    context.fillStyle = colors[span.group];
    context.fill();
    context.globalAlpha = 1;
    context.strokeStyle = "#fff";
    context.lineWidth = 2;
    if (isSelected) context.stroke();
    context.fillStyle = "#000";
    const label = `#${span.id}`;
    if (rowHeight > 13 && right - left > 7 * label.length + 6)
      context.fillText(label, left + 4, top + rowHeight * 0.44);
  }
  drawPlayhead();
}

function drawPlayhead() {
  if (!background.width) return;
  const context = getContext(canvas);
  context.reset();
  context.drawImage(background, 0, 0);
  context.scale(devicePixelRatio, devicePixelRatio);
  const x = toX(state.frame?.time ?? 0);
  context.fillStyle = "#fff";
  context.fillRect(x - 1, 0, 2, canvas.clientHeight);
  context.fill(new Path2D(`M${x - 6} 0h12l-6 8z`));
}

/** @param {number} time */
function scrollToTime(time) {
  startTime = clamp(time, 0, state.status.duration - getVisibleDuration());
  drawBackground();
}

/** Multiply the zoom by `factor`, keeping `anchorTime` at its position. @param {number} factor */
export function zoomTimeline(factor, anchorTime = state.frame?.time ?? 0) {
  const fraction = (anchorTime - startTime) / getVisibleDuration();
  zoom = clamp(zoom * factor, 1, state.status.duration);
  scrollToTime(anchorTime - fraction * getVisibleDuration());
}

/**
 * @param {PointerEvent} event
 * @param {Span} [span] The track to select.
 */
async function seekToPointer(event, span) {
  const currentId = ++seekId;
  const time = span ? clamp(toTime(event.offsetX), span.start, span.end) : toTime(event.offsetX);
  const { index } = await getJson("frame-index", { time });
  if (currentId !== seekId) return;
  await goToPosition({ index, page: 0 });
  const selection = state.frame?.regions.find((region) => region.id === span?.id);
  if (selection) updateState({ selection });
}

export function initializeTimeline() {
  subscribe(["status", "group"], loadSpans);
  subscribe(["status", "selection"], drawBackground);
  subscribe(["frame"], () => {
    const time = state.frame?.time ?? 0;
    if (time < startTime || time > startTime + getVisibleDuration()) scrollToTime(time - 0.1 * getVisibleDuration());
    else drawPlayhead();
  });
  new ResizeObserver(drawBackground).observe(canvas);
  canvas.addEventListener("pointerdown", (event) => {
    pausePlayback();
    canvas.setPointerCapture(event.pointerId);
    const row = Math.floor((event.offsetY - RULER_HEIGHT) / rowHeight);
    const isUnderPointer = (/** @type {Span} */ { start, end }) =>
      toX(start) - 2 <= event.offsetX && event.offsetX <= toX(end) + 4;
    seekToPointer(
      event,
      spans.find((span) => span.row === row && isUnderPointer(span)),
    );
  });
  canvas.addEventListener("pointermove", (event) => canvas.hasPointerCapture(event.pointerId) && seekToPointer(event));
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    startTime += toTime(event.deltaX) - toTime(0);
    zoomTimeline(Math.exp(-event.deltaY / 300), toTime(event.offsetX));
  });
}
