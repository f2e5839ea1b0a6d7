// The chosen session: its plots and its controls.

import { call, sessionPath } from "./api.js";
import { byId, clearProblems, element, onSubmit, settingsOf, showState, showText } from "./dom.js";
import { refreshList } from "./list.js";
import { Monitor } from "./monitor.js";

const monitor = new Monitor({ state: byId("session-state"), figures: byId("figures"), plots: byId("plots") });
const retuneForm = byId("retune-form");
let chosen = null;
let frozen = false;
let watching = false;

function showDetail({ id, name, status, config }) {
  byId("session-name").textContent = name || config.algorithm;
  byId("session-id").textContent = id;
  showState(byId("session-state"), status);
  frozen = config.frozen;
  byId("freeze").textContent = frozen ? "Unfreeze" : "Freeze";
  const recursive = config.update === "recursive";
  const applies = { step_size: !recursive, forgetting_factor: recursive, kernel_width: config.width !== "none" };
  for (const [setting, shown] of Object.entries(applies)) {
    const field = retuneForm.elements[setting];
    field.value = config[setting] ?? "";
    field.disabled = field.parentElement.hidden = !shown;
  }
  if (!watching) monitor.watch(id, onWatchMessage);
  watching = true;
}

function onWatchMessage(message) {
  const failure = message.type === "error" ? message.message : message.status.startsWith("diverged") ? message.status : null;
  showText(byId("session-problem"), failure);
}

async function showSnapshots() {
  const button = (label, name) => element("button", { name: label, value: name, "aria-label": `${label} ${name}` }, label);
  const row = ({ name, samples }) =>
    element("li", {}, element("span", {}, `${name} (at sample ${samples.toLocaleString("en")})`), button("Restore", name), button("Remove", name));
  byId("snapshot-list").replaceChildren(...(await call("GET", sessionPath(chosen, "snapshots"))).map(row));
}

export async function choose(id) {
  [chosen, watching] = [id, false];
  monitor.stop();
  byId("session").hidden = !id;
  byId("no-selection").hidden = Boolean(id);
  showText(byId("session-problem"), null);
  byId("snapshot-list").replaceChildren();
  byId("session").querySelectorAll("form").forEach(clearProblems);
  if (!id) return;
  try {
    await showSnapshots();
    const detail = await call("GET", sessionPath(id));
    if (chosen === id) showDetail(detail);
  } catch (error) {
    byId("session-name").textContent = id;
    byId("session-id").textContent = "";
    showState(byId("session-state"), error.status === 409 ? "damaged" : "unknown");
    showText(byId("session-problem"), error.message);
  }
}

onSubmit(byId("actions"), async ({ value: action }) => {
  if (action === "freeze") showDetail(await call("PATCH", sessionPath(chosen), { frozen: !frozen }));
  if (action === "reset" && confirm("Forget all that this session has learnt?")) showDetail(await call("POST", sessionPath(chosen, "reset")));
  if (action === "delete" && confirm("Delete this session and its snapshots?")) {
    await call("DELETE", sessionPath(chosen));
    location.hash = "#sessions";
    await refreshList();
  }
});

onSubmit(retuneForm, async () => showDetail(await call("PATCH", sessionPath(chosen), settingsOf(retuneForm, null))));

onSubmit(byId("snapshot-form"), async () => {
  await call("POST", sessionPath(chosen, "snapshots"), settingsOf(byId("snapshot-form"), new Date().toISOString().slice(0, 19)));
  byId("snapshot-form").reset();
  await showSnapshots();
});

onSubmit(byId("snapshot-actions"), async ({ name: action, value: name }) => {
  if (action === "Restore") return showDetail(await call("POST", sessionPath(chosen, "snapshots", name, "restore")));
  if (confirm(`Remove the snapshot "${name}"?`)) await call("DELETE", sessionPath(chosen, "snapshots", name));
  await showSnapshots();
});
