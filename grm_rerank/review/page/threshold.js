// The second step: what each threshold would block and let through.

import { keys } from "./marking.js";
import { action, api, byId, count, el, empty, fill, percent } from "./shared.js";

const BOX = { left: 44, right: 704, top: 12, bottom: 296 };
const x = (threshold) => BOX.left + threshold * (BOX.right - BOX.left);
const y = (share) => BOX.bottom - share * (BOX.bottom - BOX.top);
const points = (shares) => shares.map((share, at) => `${x(at / 100)},${y(share)}`);

let curves, isSliding = false;

export async function refresh(status) {
  curves = status.gate ? await api("GET", "curves") : null;
  byId("curves").hidden = !curves?.rows;
  fill(byId("no-curves"), empty("No verdicts yet", "The plot appears when the first rows are scored."));
  byId("no-curves").hidden = Boolean(curves?.rows);
  if (!curves?.rows) return;
  if (!isSliding) byId("slider").value = status.threshold;
  draw();
  fill(byId("advice"), aboutMarks(), aboutCertificates());
}

function draw() {
  const threshold = Number(byId("slider").value);
  const at = Math.round(100 * threshold);
  const series = [
    { name: "all", title: "All rows blocked", shares: { value: curves.blocked } },
    { name: "right", title: "Right answers blocked", shares: curves.right_blocked },
    { name: "wrong", title: "Wrong answers passed", shares: curves.wrong_passed },
  ];
  byId("chosen").value = threshold.toFixed(2);
  fill(byId("tiles"), series.map((each) => tile(each, at)));
  const drawn = series.filter((each) => each.shares);
  fill(
    byId("plot"),
    [0, 0.25, 0.5, 0.75, 1].map((tick) => [
      el("line", { class: "grid", x1: BOX.left, x2: BOX.right, y1: y(tick), y2: y(tick) }),
      el("text", { x: BOX.left - 8, y: y(tick) + 4, "text-anchor": "end" }, percent(tick)),
      el("text", { x: x(tick), y: BOX.bottom + 22, "text-anchor": "middle" }, tick.toFixed(2)),
    ]),
    drawn.map(({ name, shares }) =>
      shares.low && el("path", { class: `band ${name}`, d: `M${[...points(shares.low), ...points(shares.high).reverse()].join("L")}Z` })),
    drawn.map(({ name, shares }) => el("path", { class: `curve ${name}`, d: `M${points(shares.value).join("L")}` })),
    el("line", { class: "cursor", x1: x(threshold), x2: x(threshold), y1: BOX.top, y2: BOX.bottom }),
    drawn.map(({ name, shares }) => el("circle", { class: name, cx: x(threshold), cy: y(shares.value[at]), r: 4.5 })),
  );
}

function tile({ name, title, shares }, at) {
  const under = !shares
    ? "Needs more marks"
    : shares.low
      ? `${percent(shares.low[at])} to ${percent(shares.high[at])}`
      : `${Math.round(shares.value[at] * curves.rows).toLocaleString("en")} of ${count(curves.rows, "row")}`;
  return el(
    "div",
    { class: `tile ${name}` },
    el("span", { class: "legend" }, title),
    el("strong", {}, shares ? percent(shares.value[at]) : "–"),
    el("span", { class: "muted" }, under),
  );
}

function aboutMarks() {
  const { marks, wanted, learnt, other_rows: others } = curves;
  const kinds = { drawn: "drawn at random", right: "marked right", wrong: "marked wrong" };
  const lacking = Object.entries(wanted).map(([kind, more]) => el("li", {}, `${more} more ${kinds[kind]}`));
  const drawOne = () => {
    addEventListener("hashchange", keys.d, { once: true });
    location.hash = "answers";
  };
  return el(
    "section",
    { class: "card" },
    el("h2", {}, lacking.length ? "Too few marks to rely on" : "Your marks"),
    el("p", {}, `You have marked ${marks.right} right and ${marks.wrong} wrong. Of those, ${marks.drawn} were drawn at random.`),
    lacking.length > 0 && [el("p", {}, "Before you trust these figures, get at least:"), el("ul", {}, lacking)],
    el("p", { class: "muted" }, "A row that you chose counts for itself. One that was drawn also counts for the unmarked rows near it."),
    learnt > 0 && el("p", { class: "note" }, `This gate was fitted on ${count(learnt, "marked row")}. They are left out.`),
    others > 0 && el("p", { class: "note" }, `Another task judges ${count(others, "row")}. They are left out.`),
    el("button", { onclick: drawOne }, "Draw a row to mark"),
  );
}

function aboutCertificates() {
  const needs = (more) => (more == null ? "A higher threshold" : more ? `About ${more.toLocaleString("en")} more` : "You have enough");
  return el(
    "section",
    { class: "card" },
    el("h2", {}, "For a certificate"),
    el("p", { class: "muted" }, "It bounds the share of passed answers that are wrong. Only rows that were drawn at random count, and each needs passages of its own."),
    el(
      "table",
      {},
      el("tr", {}, el("th", {}, "At most wrong"), el("th", {}, "Draws needed")),
      curves.certificates.map((each) => el("tr", {}, el("td", {}, percent(each.max_error)), el("td", {}, needs(each.more)))),
    ),
  );
}

byId("slider").addEventListener("input", () => {
  isSliding = true;
  draw();
});
byId("slider").addEventListener(
  "change",
  action(async () => {
    const threshold = byId("slider").value;
    try {
      await api("PUT", "threshold", { threshold: Number(threshold) });
    } finally {
      isSliding = byId("slider").value !== threshold;
    }
  }),
);
