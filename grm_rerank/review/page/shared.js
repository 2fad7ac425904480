// What every view uses. Users' text reaches the page only through `el`, as text nodes.

export const byId = (id) => document.getElementById(id);

export function el(tag, attributes = {}, ...children) {
  const isSvg = ["path", "line", "text", "circle"].includes(tag);
  const node = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  return fill(node, ...children);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(2).filter((child) => child !== false && child != null));
  return node;
}

export const empty = (title, text) => [el("h2", {}, title), el("p", {}, text)];
export const percent = (share) => `${Math.round(100 * share)}%`;
export const count = (number, thing) => `${number.toLocaleString("en")} ${thing}${number === 1 ? "" : "s"}`;

export async function api(method, path, body) {
  const request = { method, headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, request).catch(() => null);
  if (!response || response.status === 403) {
    throw new Error("The review has stopped. Run the command again, and open its new address. Your marks are saved.");
  }
  const reply = await response.json().catch(() => null);
  if (!response.ok) throw new Error(reply?.error ?? `That failed, with status ${response.status}.`);
  return reply;
}

let fading;
export function toast(text, isError = false) {
  fill(byId("toast"), text).className = isError ? "shown error" : "shown";
  clearTimeout(fading);
  fading = setTimeout(() => (byId("toast").className = ""), isError ? 8000 : 1800);
}

// Actions take turns, so that a quick second key marks the next row, and not the same one again.
let turn = Promise.resolve();
export const action = (work) => (...given) =>
  (turn = turn.then(() => work(...given)).catch((error) => toast(error.message, true)));

// Each has a sign and a word, so that no meaning rests on its colour.
const VERDICTS = {
  flagged: "✕ Flagged",
  invalid: "✕ Invalid",
  passed: "✓ Passed",
  no_claim: "– No claim",
  unread: "! Not read",
  waiting: "… Waiting",
};
export const LABELS = { right: "Marked right", wrong: "Marked wrong", unsure: "Can't tell" };

// It is rounded down, so that one which is flagged never looks equal to the threshold.
export const confidence = (value) => (Math.floor(100 * value + 1e-9) / 100).toFixed(2);

export function badge(row) {
  const figure = row.confidence != null && el("span", { class: "figure" }, confidence(row.confidence));
  return el("span", { class: `badge ${row.verdict}` }, VERDICTS[row.verdict], figure);
}
