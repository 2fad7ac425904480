// The third step: adapting the gate, saving it, and exporting the marks.

import { action, api, byId, count, el, fill, percent, toast } from "./shared.js";

export function refresh(status) {
  const { adaptation } = status;
  const isCompared = Boolean(adaptation?.after);
  byId("adapt").disabled = !status.gate || status.is_adapting;
  byId("save-as-it-is").disabled = !status.gate;
  fill(byId("save-as-it-is"), `Save the gate as it is, at ${status.threshold.toFixed(2)}`);
  byId("save-as-it-is").classList.toggle("primary", !adaptation?.is_better);
  byId("save-adapted").classList.toggle("primary", Boolean(adaptation?.is_better));
  byId("save-adapted").hidden = !isCompared;
  if (isCompared) fill(byId("save-adapted"), `Save the adapted gate, at ${adaptation.after.threshold.toFixed(2)}`);
  fill(
    byId("comparison"),
    status.is_adapting && el("p", { class: "muted" }, el("span", { class: "spinner" }), " Adapting. You can go on marking meanwhile."),
    isCompared ? comparison(adaptation) : adaptation && el("p", { class: "note" }, adaptation),
  );
}

function comparison({ before, after, gain, is_better: isBetter }) {
  const decimal = (value) => value.toFixed(3);
  const interval = (figure, shown) => `(${shown(figure.low)} to ${shown(figure.high)})`;
  const line = (title, name, shown) =>
    el("tr", {}, el("th", {}, title), [before, after].map(({ [name]: figure }) =>
      el("td", {}, shown(figure.value), " ", el("span", { class: "muted" }, interval(figure, shown)))));
  const change = `The AUROC changes by ${gain.value < 0 ? "" : "+"}${decimal(gain.value)} ${interval(gain, decimal)}`;
  return [
    el(
      "table",
      {},
      el("tr", {}, el("th", {}, "Out of fold"), el("th", {}, "As it is"), el("th", {}, "Adapted")),
      line("Tells right from wrong (AUROC)", "auroc", decimal),
      line("Right answers blocked", "right_blocked", percent),
      line("Wrong answers passed", "wrong_passed", percent),
      el("tr", {}, el("th", {}, "Threshold that blocks as many rows"), [before, after].map((each) => el("td", {}, each.threshold.toFixed(2)))),
    ),
    el(
      "p",
      { class: "note" },
      el("strong", {}, isBetter ? "Use the adapted gate. " : "Keep the gate as it is. "),
      isBetter ? `${change}, which is more than chance would give.` : `${change}, which shows no gain beyond chance.`,
    ),
  ];
}

function code(text) {
  const copy = action(async () => {
    await navigator.clipboard.writeText(text);
    toast("Copied");
  });
  return el("div", { class: "snippet" }, el("pre", {}, text), el("button", { class: "quiet", onclick: copy }, "Copy"));
}

const save = (isAdapted) =>
  action(async () => {
    const { path, python, serve } = await api("POST", "save", { is_adapted: isAdapted });
    fill(byId("saved"), el("p", {}, "Saved as ", el("code", {}, path), ". Load it in Python, or serve it:"), code(python), code(serve));
  });

byId("save-as-it-is").addEventListener("click", save(false));
byId("save-adapted").addEventListener("click", save(true));
byId("adapt").addEventListener("click", action(() => api("POST", "adapt")));
byId("export").addEventListener(
  "click",
  action(async () => {
    const { files } = await api("POST", "export");
    fill(byId("exported"), files.map((file) => [
      el("p", {}, `Wrote ${count(file.count, "mark")} to `, el("code", {}, file.path), "."),
      code(file.commands.join("\n")),
    ]));
  }),
);
