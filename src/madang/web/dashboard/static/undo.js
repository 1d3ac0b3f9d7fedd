// Takes a run back, after showing what that would do.

import { post } from "./api.js";
import { fill, h } from "./dom.js";
import { action, card, meta, note, rows } from "./ui.js";

const LISTS = { conflicts: "Conflicts with later edits", undone: "Taken back", kept: "Kept", irreversible: "Cannot be taken back" };
const MOST = 200;

export function undoCard(id) {
  const body = h(".stack");
  const ask = async (preview, keep = false) => fill(body, draw(await post("dashboard/undo", { id, preview, keep }), keep));
  const again = (label) => h("div", action(label, () => ask(true)));

  function draw(report, keep) {
    const lists = Object.entries(LISTS).map(([key, title]) => report[key].length > 0 && list(title, report[key]));
    if (report.conflicts.length) {
      return [note("Nothing was changed."), lists, h("div", action("Keep these, and preview the rest", () => ask(true, true)))];
    }
    if (report.undoId) {
      return [note(report.redo ? "The run is back." : "The run is undone.", "good"), lists, again(report.redo ? "Preview undo" : "Preview redo")];
    }
    return [note("Nothing has changed yet."), lists, h("div", action(report.redo ? "Redo this run" : "Undo this run", () => ask(false, keep), "primary"))];
  }

  fill(body, again("Preview undo"));
  return card("Undo", body);
}

function list(title, items) {
  const row = ({ name, detail, diff }) => h(".grow", name, meta(detail), diff && h("pre", diff));
  return [h("h3", title), rows(items.slice(0, MOST), row), items.length > MOST && meta(`and ${items.length - MOST} more`)];
}
