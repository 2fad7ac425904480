// One answer beside its passages or its conversation.

import { badge, byId, confidence, count, el, fill, LABELS } from "./shared.js";

const ROLES = { user: "User", assistant: "Assistant", tool: "Tool result", system: "System" };
const UNCHECKED = {
  advice: "Advice, which needs no backing",
  none: "No claim, so nothing to check",
  refusal: "A refusal, so nothing to check",
};

let row, threshold, chosen;

export function showAnswer(shown, atThreshold) {
  const isNew = shown.key !== row?.key;
  [row, threshold] = [shown, shown.judged_by ? 0.5 : atThreshold];
  const parts = row.sentences ?? [];
  const probabilities = parts.map((part) => part.probability);
  if (isNew) chosen = probabilities.indexOf(Math.min(...probabilities));
  fill(
    byId("verdict"),
    badge(row),
    el("span", { class: "muted" }, `Row ${row.number}${row.id == null ? "" : ` · ${row.id}`}`),
    row.drawn && el("span", { class: "tag", title: "Such rows make the estimates fair." }, "Drawn at random"),
  );
  for (const label of Object.keys(LABELS)) {
    byId(`mark-${label}`).setAttribute("aria-pressed", row.label === label);
    byId(`mark-${label}`).disabled = !row.sentences;
  }
  byId("toolbar").hidden = false;
  if (row.error) {
    fill(byId("panes"), el("div", { class: "empty" }, el("h2", {}, "This row has no verdict"), el("p", {}, row.error)));
    return;
  }
  const scrolled = isNew ? 0 : byId("answer-pane")?.scrollTop;
  fill(byId("panes"), answerPane(), el("div", { id: "sources", class: "pane", tabindex: 0 }));
  byId("answer-pane").scrollTop = scrolled;
  choose(chosen);
}

export function forgetAnswer() {
  row = undefined;
}

export function chooseNeighbour(step) {
  const parts = row?.sentences ?? [];
  if (!parts.length) return;
  choose((chosen + step + parts.length) % parts.length);
  byId("answer").querySelector("[aria-current]").focus();
}

// Offsets count code points, as Python's do.
export function selectedWords() {
  const [selection, answer] = [getSelection(), byId("answer")];
  if (!answer || selection.isCollapsed || !selection.getRangeAt(0).intersectsNode(answer)) return null;
  const range = selection.getRangeAt(0);
  const place = (node, offset, outside) => {
    if (!answer.contains(node)) return outside;
    const before = new Range();
    before.setStart(answer, 0);
    before.setEnd(node, offset);
    return [...before.toString()].length;
  };
  const letters = [...row.answer];
  let start = place(range.startContainer, range.startOffset, 0);
  let end = place(range.endContainer, range.endOffset, letters.length);
  while (start < end && !letters[start].trim()) start++;
  while (start < end && !letters[end - 1].trim()) end--;
  return start < end ? [start, end] : null;
}

export function chosenPart() {
  const part = row?.sentences?.[chosen];
  return part && part.start < part.end ? [part.start, part.end] : null;
}

const stateOf = (part) => (part.kind !== "claim" ? "unchecked" : part.probability < threshold ? "unbacked" : "backed");

function describe(part) {
  if (part.kind !== "claim") return UNCHECKED[part.kind];
  return `${stateOf(part) === "backed" ? "Backed" : "Not backed"}, at ${confidence(part.probability)}`;
}

function answerPane() {
  const isCode = row.is_a_call || /^\s*[[{]|^\s*\||```/m.test(row.answer);
  const words = row.wrong_spans.map(([start, end]) => [...row.answer].slice(start, end).join(""));
  return el(
    "div",
    { id: "answer-pane", class: "pane" },
    el("h2", {}, "Question"),
    el("p", { class: "text question", dir: "auto" }, row.question),
    el("h2", {}, row.is_a_call ? "The call" : "Answer"),
    el("div", { id: "answer", class: isCode ? "text code" : "text", dir: "auto" }, paintedAnswer()),
    !row.answer.trim() && el("p", { class: "muted" }, "The answer is blank."),
    el("div", { id: "part", "aria-live": "polite" }),
    row.verdict === "invalid" && row.feedback && el("p", { class: "note text" }, row.feedback),
    el(
      "p",
      { class: "hint" },
      el("button", { id: "mark-words", class: "quiet", onmousedown: (event) => event.preventDefault() },
        "Mark words as wrong ", el("kbd", {}, "X")),
      words.length ? ` You marked: ${words.join(" … ")}` : " Select them first, if you like.",
    ),
    row.rivals.length > 0 &&
      el("details", {}, el("summary", {}, count(row.rivals.length, "other candidate")),
        row.rivals.map((text) => el("p", { class: "text source" }, text))),
    row.judged_by &&
      el("p", { class: "note" }, `The task “${row.judged_by}” judges this row, so your threshold does not apply to it.`),
    row.notice && el("p", { class: "note" }, `Note: ${row.notice}.`),
  );
}

function paintedAnswer() {
  const letters = [...row.answer];
  const marked = row.wrong_spans.map(([start, end]) => ({ start, end, tag: "s" }));
  const nodes = [];
  let at = 0;
  for (const [index, part] of (row.sentences ?? []).entries()) {
    if (part.start < at) continue;
    const suspects = stateOf(part) === "unbacked" ? part.suspects.map((each) => ({ ...each, tag: "mark" })) : [];
    const attributes = {
      class: `part ${stateOf(part)}`,
      "data-index": index,
      role: "button",
      tabindex: -1,
      title: describe(part),
      onclick: () => choose(index),
    };
    nodes.push(...painted(letters, at, part.start, marked));
    nodes.push(el("span", attributes, painted(letters, part.start, part.end, [...suspects, ...marked])));
    at = part.end;
  }
  return [...nodes, ...painted(letters, at, letters.length, marked)];
}

// The letters from `start` to `end`, with each run inside the tags of the stretches that cover it.
function painted(letters, start, end, stretches) {
  const inner = stretches.flatMap((each) => [each.start, each.end]).filter((edge) => start < edge && edge < end);
  const edges = [...new Set([start, ...inner, end])].sort((a, b) => a - b);
  return edges.slice(1).map((stop, index) =>
    stretches
      .filter((each) => each.start < stop && edges[index] < each.end)
      .reduce((node, each) => el(each.tag, {}, node), letters.slice(edges[index], stop).join("")),
  );
}

function choose(index) {
  const part = row.sentences?.[(chosen = index)];
  for (const node of byId("answer").querySelectorAll(".part")) {
    const isChosen = Number(node.dataset.index) === index;
    isChosen ? node.setAttribute("aria-current", "true") : node.removeAttribute("aria-current");
    node.tabIndex = isChosen ? 0 : -1;
  }
  fill(byId("part"), part && aboutPart(part));
  const sources = fill(byId("sources"), sourcesPane(part?.evidence));
  const evidence = sources.querySelector("mark");
  sources.scrollTop = evidence ? evidence.offsetTop - sources.clientHeight / 3 : 0;
}

function aboutPart(part) {
  const { evidence } = part;
  const doubts = stateOf(part) === "unbacked" ? part.suspects.map((each) => `“${each.text}”`) : [];
  const source = evidence && (evidence.passage == null ? "The conversation" : `Passage ${evidence.passage + 1}`);
  const facts = [
    part.path != null && ["Field", part.path],
    doubts.length > 0 && ["In doubt", doubts.join(", ")],
    part.derived && ["Worked out", "It is not stated, so the gate is less sure of it."],
    part.citation_supported === false && stateOf(part) === "backed" && ["Citation", "It names another passage."],
    evidence && [source, evidence.text],
  ].filter(Boolean);
  return el(
    "div",
    { class: `about ${stateOf(part)}` },
    el("strong", {}, describe(part)),
    el("dl", {}, facts.map(([name, text]) => [el("dt", {}, name), el("dd", { dir: "auto" }, text)])),
  );
}

function sourcesPane(evidence) {
  const source = (title, text, holdsEvidence, calls = []) => {
    const letters = [...text];
    const stretches = holdsEvidence ? [{ ...evidence, tag: "mark" }] : [];
    return el(
      "div",
      { class: "source" },
      el("h3", {}, title, holdsEvidence && el("span", { class: "tag" }, "Evidence")),
      el("div", { class: "text", dir: "auto" }, painted(letters, 0, letters.length, stretches)),
      calls.map((call) => el("div", { class: "text code" }, call)),
    );
  };
  const passages = (row.passages ?? []).map((text, at) => source(`Passage ${at + 1}`, text, evidence?.passage === at));
  const isAChat = row.messages.length > 1 || row.is_a_call;
  const turns = row.messages.map((each, at) =>
    source(ROLES[each.role] ?? each.role, each.text, evidence?.passage == null && evidence?.message === at, each.calls),
  );
  const nothing = row.passages ? "Retrieval found nothing, so nothing can back a claim." : "This row has no passages.";
  return [
    (passages.length > 0 || !isAChat) && [el("h2", {}, "Passages"), ...passages],
    !passages.length && !isAChat && el("p", { class: "muted" }, nothing),
    isAChat && [el("h2", {}, "Conversation"), ...turns],
  ];
}
