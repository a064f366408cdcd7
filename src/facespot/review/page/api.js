/** The server's HTTP interface. URLs are relative, so each one carries the token in the page's path. */

/**
 * @typedef {number[]} Box x1, y1, x2, y2 in pixels of the full-size image.
 * @typedef {"masked" | "candidate" | "unmasked"} Group
 * @typedef {{index: number, page: number}} Position An image or video frame; `page` is the frame of a GIF or TIFF.
 * @typedef {Position & {id: number, group: Group, score: number | null, box: Box}} Region A face or a track.
 * @typedef {object} Frame
 * @property {number} index
 * @property {number} page
 * @property {number} page_count
 * @property {string} name
 * @property {number} time In seconds; 0 for an image.
 * @property {number} width
 * @property {number} height
 * @property {number} pixel_aspect The displayed width of a pixel relative to its height.
 * @property {Region[]} regions
 * @property {Box[]} provisional_boxes Detections that are not linked into tracks yet.
 * @property {boolean} is_pending Whether detection has yet to finish for this frame.
 * @property {string | null} error
 * @property {string} image A base64 JPEG, or "" with an `error`.
 * @typedef {{state: "idle" | "running" | "done" | "failed", done_count: number, total_count: number, errors: string[]}} Task
 * @typedef {object} Status
 * @property {string} source
 * @property {string} output
 * @property {boolean} is_video
 * @property {number} frame_count
 * @property {number} duration In seconds.
 * @property {number} revision Changes whenever any region does.
 * @property {number} edit_revision Changes with each edit, undo and redo.
 * @property {Record<Group, number>} counts
 * @property {boolean} can_undo
 * @property {boolean} can_redo
 * @property {boolean} is_exported Whether the last export contains every edit.
 * @property {string[]} warnings
 * @property {Task} detection
 * @property {Task} tracking
 * @property {Task} export
 * @typedef {{id: number, group: Group, start: number, end: number}} Span A track's extent in seconds.
 * @typedef {{status: Status, region: Region | null, position: Position | null}} EditResult
 */

/**
 * @param {string} path
 * @param {RequestInit} [options]
 */
async function request(path, options) {
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Error("The server does not respond. Run the same command again to resume.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/**
 * @param {string} path
 * @param {Record<string, string | number | boolean>} [parameters]
 */
export async function getJson(path, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).map(([name, value]) => [name, String(value)]));
  return (await request(`${path}?${query}`)).json();
}

/**
 * @param {string} path
 * @param {object} [body]
 */
export async function postJson(path, body = {}) {
  const headers = { "Content-Type": "application/json" };
  return (await request(path, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

/**
 * The server needs only the id. The other parameters change the URL when the thumbnail changes.
 * @param {Region} region
 */
export function getThumbnailUrl({ id, index, box }) {
  return `api/thumbnail?id=${id}&index=${index}&box=${box}`;
}

/** @param {string} base64 */
export function decodeImage(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index += 1) bytes[index] = text.charCodeAt(index);
  return createImageBitmap(new Blob([bytes]));
}
