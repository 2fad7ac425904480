// The frame: which step is shown, the progress, the keys, and keeping up with the server.

import * as answers from "./marking.js";
import * as save from "./saving.js";
import { action, api, byId, count, el, fill } from "./shared.js";
import * as threshold from "./threshold.js";

const VIEWS = { answers, threshold, save };
const viewName = () => (Object.hasOwn(VIEWS, location.hash.slice(1)) ? location.hash.slice(1) : "answers");

let shown; // what the view was last drawn from

const update = action(async () => {
  try {
    const status = await api("GET", "status");
    showFrame(status);
    const state = JSON.stringify([viewName(), status.version, status.failure, status.is_adapting, !status.progress]);
    if (state !== shown) await VIEWS[viewName()].refresh(status);
    shown = state;
  } catch (error) {
    showBanner("error", error.message);
  }
});

function showFrame(status) {
  fill(byId("name"), (document.title = status.name)).title = status.gate ?? "";
  const [stage, done, total] = status.progress ?? [];
  const summary = `${count(status.counts.all, "row")} · ${status.counts.flagged.toLocaleString("en")} flagged · ${status.counts.marked} marked`;
  fill(
    byId("progress"),
    stage && !status.failure
      ? [el("progress", total ? { value: done, max: total } : {}), `${stage[0].toUpperCase()}${stage.slice(1)}${total ? `: ${done} of ${total}` : "…"}`]
      : summary,
  );
  const again = status.gate && status.has_changed && el("button", { onclick: action(() => api("POST", "reload")) }, "Read it again");
  if (status.failure) showBanner("error", `Something went wrong: ${status.failure} `, again);
  else if (again) showBanner("news", "The log has changed. ", again);
  else byId("banner").hidden = true;
}

function showBanner(kind, text, button) {
  const banner = byId("banner");
  if (banner.hidden || banner.firstChild?.textContent !== text) fill(banner, text, button).className = kind;
  banner.hidden = false;
}

function showView() {
  for (const view of document.querySelectorAll("main")) view.hidden = view.dataset.view !== viewName();
  for (const link of document.querySelectorAll("nav a")) {
    link.hash === `#${viewName()}` ? link.setAttribute("aria-current", "page") : link.removeAttribute("aria-current");
  }
  return update();
}

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input[type=search]");
  if (isTyping && event.key === "Escape") event.target.blur();
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey || byId("keys").open) return;
  const steps = Object.fromEntries(Object.keys(VIEWS).map((name, at) => [at + 1, () => (location.hash = name)]));
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const act = { "?": () => byId("keys").showModal(), ...steps, ...VIEWS[viewName()].keys }[key];
  if (!act) return;
  event.preventDefault();
  if (!(event.repeat && "rwcxu".includes(key))) act(); // A key that is held down must not mark a whole list.
});

byId("show-keys").addEventListener("click", () => byId("keys").showModal());
byId("hide-keys").addEventListener("click", () => byId("keys").close());
byId("theme").addEventListener("click", () => {
  const root = document.documentElement;
  const isDark = root.style.colorScheme ? root.style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.style.colorScheme = isDark ? "light" : "dark";
});
addEventListener("hashchange", showView);

await showView();
while (true) {
  await new Promise((resolve) => setTimeout(resolve, 700));
  await update();
}
