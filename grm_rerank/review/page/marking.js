// The first step: the list of rows, and marking them.

import { chooseNeighbour, chosenPart, forgetAnswer, selectedWords, showAnswer } from "./answer.js";
import { action, api, badge, byId, el, empty, fill, LABELS, toast } from "./shared.js";

let status, list = { rows: [], page: 0 };
let current; // the row that is shown
let anchor; // the last row that was not a draw, from which the list goes on
const history = []; // each row as it was before it was marked

const wanted = (more) =>
  new URLSearchParams({ kind: byId("kind").value, search: byId("search").value, order: byId("order").value, ...more });

export async function refresh(latest) {
  status = latest;
  for (const option of byId("kind").options) {
    option.dataset.title ??= option.text;
    const text = `${option.dataset.title} (${status.counts[option.value].toLocaleString("en")})`;
    if (option.text !== text) option.text = text;
  }
  await load(list.page);
  const again = current && (await api("GET", `rows/${current.key}`).catch(() => null));
  if (!again) return showFirst();
  // Drawing it anew would lose the words that are being selected.
  if (JSON.stringify(again) !== JSON.stringify(current) || shownAt !== status.threshold) show(again);
}

async function load(page) {
  list = await api("GET", `rows?${wanted({ page })}`);
  const hadFocus = byId("rows").contains(document.activeElement);
  fill(byId("rows"), list.rows.length ? list.rows.map(preview) : el("li", { class: "empty" }, whyEmpty()));
  const last = list.first + list.rows.length;
  fill(byId("range"), list.total ? `${list.first + 1}–${last} of ${list.total.toLocaleString("en")}` : "");
  byId("earlier").disabled = !list.page;
  byId("later").disabled = last >= list.total;
  if (hadFocus) highlight()?.focus({ preventScroll: true });
  else highlight();
}

function preview(row) {
  return el(
    "li",
    {},
    el(
      "button",
      { "data-key": row.key, tabindex: -1, onclick: action(() => open(row.key)) },
      el("span", { class: "top" }, badge(row), row.label && el("span", { class: "tag" }, LABELS[row.label])),
      el("span", { class: "line", dir: "auto" }, row.question),
      el("span", { class: "line muted", dir: "auto" }, row.answer),
    ),
  );
}

function whyEmpty() {
  if (!status.total) return empty("The log is empty", "It has no rows yet.");
  if (status.failure && !status.counts.all) return empty("Nothing was scored", "The message above says why.");
  if (status.progress && !status.counts.all) return empty("Getting ready", "Rows appear here as they are scored.");
  if (!status.counts.all) return empty("No row could be read", "Choose “Could not be read” to see why.");
  return empty("No rows match", "Change the search or the filter.");
}

function highlight() {
  let found;
  for (const button of byId("rows").querySelectorAll("button")) {
    const isCurrent = button.dataset.key === current?.key;
    isCurrent ? (found = button).setAttribute("aria-current", "true") : button.removeAttribute("aria-current");
    button.tabIndex = isCurrent ? 0 : -1;
  }
  return found;
}

let shownAt;
function show(row) {
  const isNew = row.key !== current?.key;
  [current, shownAt] = [row, status.threshold];
  if (!row.drawn || row.label) anchor = row.key;
  showAnswer(row, status.threshold);
  const button = highlight();
  if (isNew) button?.scrollIntoView({ block: "nearest" });
}

const open = async (key) => show(await api("GET", `rows/${key}`));

async function showFirst() {
  if (list.rows.length) return open(list.rows[0].key);
  current = undefined;
  forgetAnswer();
  byId("toolbar").hidden = true;
  const isLoading = status.progress && !status.failure && !status.counts.all && status.total > 0;
  const text = "Loading the model takes longest the first time, when it is downloaded.";
  const waiting = [el("div", { class: "spinner" }), ...empty("Waiting for the first verdict", text)];
  fill(byId("panes"), el("div", { class: "empty" }, isLoading ? waiting : el("p", {}, "There is no answer to show.")));
}

async function put(row, label, wrongSpans) {
  const marked = await api("PUT", `rows/${row.key}/mark`, { label, wrong_spans: wrongSpans });
  const from = anchor;
  show(marked);
  if (row.drawn) anchor = from;
  getSelection().removeAllRanges();
}

async function mark(label, words) {
  if (!current?.sentences) return false;
  const before = current;
  await put(before, label, label === "wrong" ? [...before.wrong_spans, ...(words ? [words] : [])] : []);
  history.push({ ...before, markedAs: label });
  byId("undo").disabled = false;
  toast(`Row ${before.number}: ${LABELS[label].toLowerCase()}`);
  return true;
}

async function next() {
  if (["marked", "disagreeing", "unread"].includes(byId("kind").value)) return step(1);
  const row = await api("POST", `next?${wanted(anchor ? { after: anchor } : {})}`);
  row ? show(row) : toast("Every row in this list is marked.");
}

async function step(by) {
  const at = list.rows.findIndex((row) => row.key === current?.key);
  const place = at < 0 ? Math.max(0, list.rows.findIndex((row) => row.key === anchor)) : at + by;
  if (list.rows[place]) return open(list.rows[place].key);
  if (byId(by > 0 ? "later" : "earlier").disabled) return;
  await load(list.page + by);
  return open(list.rows.at(by > 0 ? 0 : -1).key);
}

const markAndGoOn = (label) =>
  action(async () => {
    if (await mark(label, selectedWords())) await next();
    await load(list.page);
  });

export const keys = {
  r: markAndGoOn("right"),
  w: markAndGoOn("wrong"),
  c: markAndGoOn("unsure"),
  x: action(() => mark("wrong", selectedWords() ?? chosenPart())),
  u: action(async () => {
    const before = history.at(-1);
    if (!before) return;
    const { label } = await api("GET", `rows/${before.key}`);
    if (label !== before.markedAs) {
      history.pop();
      throw new Error(`Row ${before.number} has been marked again in another tab, so it was left as it is.`);
    }
    await put(before, before.label, before.wrong_spans);
    history.pop();
    byId("undo").disabled = !history.length;
    toast(`Row ${before.number}: undone`);
    await load(list.page);
  }),
  n: action(next),
  d: action(async () => {
    const row = await api("POST", "draw");
    row ? show(row) : toast("There is no row to draw: all are marked, or the next is still being scored.");
  }),
  j: action(() => step(1)),
  k: action(() => step(-1)),
  ArrowLeft: () => chooseNeighbour(-1),
  ArrowRight: () => chooseNeighbour(1),
  "/": () => byId("search").focus(),
};

for (const [id, key] of Object.entries({ "mark-right": "r", "mark-wrong": "w", "mark-unsure": "c", undo: "u", next: "n" })) {
  byId(id).addEventListener("click", keys[key]);
  byId(id).addEventListener("mousedown", (event) => event.preventDefault()); // It keeps the selection.
}
byId("panes").addEventListener("click", (event) => event.target.closest("#mark-words") && keys.x());
byId("earlier").addEventListener("click", action(() => load(list.page - 1)));
byId("later").addEventListener("click", action(() => load(list.page + 1)));

const filterAgain = action(async () => {
  await load(0);
  byId("rows").scrollTop = 0;
  await showFirst();
});
let typing;
byId("search").addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(filterAgain, 150);
});
byId("search").addEventListener("keydown", (event) => event.key === "Enter" && event.target.blur());
for (const select of [byId("kind"), byId("order")]) {
  select.addEventListener("change", filterAgain);
  select.addEventListener("keypress", (event) => event.key in keys && event.preventDefault()); // They are ours.
}
