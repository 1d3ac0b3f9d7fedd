// Jobs and tasks as rows, for their list and for their own pages.

import { post, send } from "./api.js";
import { h } from "./dom.js";
import { duration, moment } from "./format.js";
import { agentOf, ago, badge, meta, rowAction, seal, to, toast, words } from "./ui.js";

const isOpen = (task) => ["queued", "running", "waiting"].includes(task.state);
export const isBuiltIn = (job) => job.createdBy === "madang";
export const jobPath = (id) => `cron/jobs/${encodeURIComponent(id)}`;

export function scheduleOf({ schedule }) {
  if (schedule.kind === "every") return `every ${duration(schedule.everyMs)}`;
  if (schedule.kind === "at") return `once, at ${moment(Date.parse(schedule.at) / 1000)}`;
  return [h("code", schedule.expr), ` ${schedule.tz ?? ""}`];
}

export function jobState({ enabled, state }) {
  if (state.runningAtMs) return badge("running");
  return enabled ? badge(state.lastRunStatus ?? "not run yet") : badge(state.problem ? "failed" : "paused", "paused");
}

export function jobControls(job, reload) {
  const run = async () => {
    await post(`${jobPath(job.id)}/run`);
    toast(`Started ${job.name}.`);
    await reload();
  };
  const toggle = () => send("PATCH", jobPath(job.id), { enabled: !job.enabled }).then(reload);
  return [rowAction(job.id, "Run now", run), !isBuiltIn(job) && rowAction(job.id, job.enabled ? "Pause" : "Resume", toggle)];
}

export const cancelButton = (task, reload) => isOpen(task) && rowAction(task.id, "Cancel", () => post(`tasks/${task.id}/cancel`).finally(reload));

export function taskRow(task, reload) {
  return [
    seal(task.agentId),
    h(
      ".grow",
      h("a.title", { href: to("task", { id: task.id }) }, words(task.name || task.kind)),
      task.result && words(task.result, "p.excerpt.clipped"),
      meta(task.kind, agentOf(task.agentId).name, ago(task.createdAt), task.waitingFor && `waits for ${task.waitingFor}`, task.delivery && `delivery ${task.delivery}`),
    ),
    h(".controls", badge(task.state), cancelButton(task, reload)),
  ];
}
