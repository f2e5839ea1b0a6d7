// The chosen session: its plots and its controls.

import { call, sessionPath } from "./api.js";
import { byId, clearProblems, element, onSubmit, settingsOf, showState, showText } from "./dom.js";
import { refreshList } from "./list.js";
import { Monitor } from "./monitor.js";

const monitor = new Monitor({
  state: byId("session-state"),
  diagnosis: byId("diagnosis"),
  figures: byId("figures"),
  plots: byId("plots"),
});
const retuneForm = byId("retune-form");
let chosen = null;
// The epoch and the frozen state that the controls show, once the session is being watched.
let shown = null;

function showDetail({ id, name, status, config, epoch }) {
  if (id !== chosen) return;
  byId("session-name").textContent = name || config.algorithm;
  byId("session-id").textContent = id;
  showState(byId("session-state"), status);
  byId("freeze").textContent = config.frozen ? "Unfreeze" : "Freeze";
  const recursive = config.update === "recursive";
  const applies = { step_size: !recursive, forgetting_factor: recursive, kernel_width: config.width !== "none" };
  for (const [setting, applied] of Object.entries(applies)) {
    const field = retuneForm.elements[setting];
    field.value = config[setting] ?? "";
    field.disabled = field.parentElement.hidden = !applied;
  }
  if (!shown) monitor.watch(id, onWatchMessage);
  shown = { epoch, frozen: config.frozen };
}

async function readDetail() {
  showDetail(await call("GET", sessionPath(chosen)));
}

function showFailure({ status, message }) {
  showState(byId("session-state"), { 404: "missing", 409: "damaged" }[status] ?? "");
  showText(byId("session-problem"), message);
}

function onWatchMessage(message) {
  if (message.type === "error") return showFailure(message);
  showText(byId("session-problem"), message.status.startsWith("diverged") ? message.status : null);
  // Another client has changed the session.
  if (message.epoch !== shown.epoch || message.frozen !== shown.frozen) readDetail().catch(showFailure);
}

async function showSnapshots() {
  const button = (label, name) =>
    element("button", { name: label, value: name, "aria-label": `${label} ${name}` }, label);
  const row = ({ name, samples }) => {
    const title = element("span", {}, `${name} (at sample ${samples.toLocaleString("en")})`);
    return element("li", {}, title, button("Restore", name), button("Remove", name));
  };
  const id = chosen;
  const snapshots = await call("GET", sessionPath(id, "snapshots"));
  if (id === chosen) byId("snapshot-list").replaceChildren(...snapshots.map(row));
}

export async function choose(id) {
  const isAnother = id !== chosen;
  [chosen, shown] = [id, null];
  monitor.stop();
  byId("session").hidden = !id;
  byId("no-selection").hidden = Boolean(id);
  showText(byId("session-problem"), null);
  byId("snapshot-list").replaceChildren();
  byId("session").querySelectorAll("form").forEach(clearProblems);
  if (!id) return;
  byId("session-name").textContent = id;
  byId("session-id").textContent = "";
  showState(byId("session-state"), "");
  // For the keyboard, and for a phone, where the session lies below the list.
  if (isAnother) byId("session-name").focus();
  try {
    await showSnapshots();
    if (id === chosen) await readDetail();
  } catch (error) {
    if (id === chosen) showFailure(error);
  }
}

onSubmit(byId("actions"), async ({ value: action }) => {
  if (action === "freeze") showDetail(await call("PATCH", sessionPath(chosen), { frozen: !shown?.frozen }));
  if (action === "reset" && confirm("Forget all that this session has learnt?")) {
    showDetail(await call("POST", sessionPath(chosen, "reset")));
  }
  if (action === "delete" && confirm("Delete this session and its snapshots?")) {
    await call("DELETE", sessionPath(chosen));
    location.hash = "#sessions";
    byId("sessions-title").focus();
    await refreshList();
  }
});

onSubmit(retuneForm, async () => showDetail(await call("PATCH", sessionPath(chosen), settingsOf(retuneForm, null))));

onSubmit(byId("snapshot-form"), async () => {
  const now = new Date().toISOString().slice(0, 19);
  await call("POST", sessionPath(chosen, "snapshots"), settingsOf(byId("snapshot-form"), now));
  byId("snapshot-form").reset();
  await showSnapshots();
});

onSubmit(byId("snapshot-actions"), async ({ name: action, value: name }) => {
  if (action === "Restore") return showDetail(await call("POST", sessionPath(chosen, "snapshots", name, "restore")));
  if (!confirm(`Remove the snapshot "${name}"?`)) return;
  await call("DELETE", sessionPath(chosen, "snapshots", name));
  await showSnapshots();
  byId("snapshot-form").elements.name.focus();
});
