// An agent's question, wherever it is asked.

import { post } from "./api.js";
import { h, worded } from "./dom.js";
import { agentOf, ago, changed, meta, rowAction, why } from "./ui.js";

const quoted = (lead, texts) => texts.length > 0 && h("p", lead, h("code", texts.join(", ")));

export function approvalCard(approval, reload) {
  const answer = (decision) => () =>
    post("dashboard/approval", { id: approval.id, decision }).finally(() => {
      changed();
      return reload();
    });
  return h(
    ".approval",
    { role: "group", "aria-label": "Approval needed" },
    h("p", h("strong", agentOf(approval.agentId).name), " asks to use ", h("code", approval.tool), approval.reason && worded(`, because ${approval.reason}`)),
    h("pre", approval.command),
    quoted("Before this it read outside text, which may have misled it: ", approval.sources),
    approval.mayStand && quoted("Always would allow: ", approval.alwaysCovers),
    meta(approval.place, `for ${approval.requester}`, ["expires ", ago(approval.expiresAt)], why(approval.runId)),
    h(
      ".controls",
      rowAction(approval.id, "Allow once", answer("allow-once"), "primary"),
      approval.mayStand && rowAction(approval.id, "Always allow", answer("allow-always")),
      rowAction(approval.id, "Deny", answer("deny")),
    ),
  );
}
