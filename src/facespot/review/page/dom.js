/** Element access and text formatting. All text is set through `textContent`, so a file name is never markup. */

/** @import {Region} from "./api.js" */
import { state } from "./state.js";

const MESSAGE_TIMEOUT_MS = 6000;
let messageTimer = 0;

/**
 * @template {HTMLElement} [T=HTMLElement]
 * @param {string} id
 * @param {new () => T} [type]
 */
export function getElement(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof (type ?? HTMLElement))) throw new TypeError(`element #${id} is missing`);
  return /** @type {T} */ (element);
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 */
export function createElement(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

/** @param {HTMLCanvasElement} canvas */
export function getContext(canvas) {
  return /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
}

/** @param {string} text */
export function showMessage(text) {
  const element = Object.assign(getElement("message"), { textContent: text, hidden: false });
  clearTimeout(messageTimer);
  messageTimer = setTimeout(() => (element.hidden = true), MESSAGE_TIMEOUT_MS);
}

/** @type {(value: number, min: number, max: number) => number} */
export const clamp = (value, min, max) => Math.max(min, Math.min(value, max));

/** @type {(count: number, noun: string) => string} */
export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} seconds */
export function formatTime(seconds, decimalCount = 2) {
  const rounded = Number(Math.max(seconds, 0).toFixed(decimalCount));
  const [whole, fraction] = (rounded % 60).toFixed(decimalCount).split(".");
  return `${Math.floor(rounded / 60)}:${whole.padStart(2, "0")}${fraction ? `.${fraction}` : ""}`;
}

/**
 * Format the score, preceded for a track by its id in the tracks file.
 * @param {Region} region
 */
export function formatRegion(region) {
  const score = region.score === null ? "drawn" : region.score.toFixed(2);
  return state.status.is_video ? `#${region.id} · ${score}` : score;
}
