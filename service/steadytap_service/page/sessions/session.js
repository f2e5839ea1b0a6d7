// The chosen session. It follows whatever other tabs and programs do to it.

import { call, sessionPath } from "../api.js";
import { byId, showState, showText } from "../dom.js";
import { clearProblems, onSubmit } from "../forms.js";
import { Monitor } from "../plots/monitor.js";
import { refreshList } from "./list.js";
import { TUNED, connectRetuning, discardEdits, showTuning } from "./retune.js";
import { showCorrections, showSettings } from "./settings.js";
import { connectSnapshots, showSnapshots } from "./snapshots.js";

const UNUSABLE = { 404: "missing", 409: "damaged" };
const monitor = new Monitor(byId("live"), byId("session-state"));
byId("live").querySelector(".diagnosis").after(byId("correct-form"));
let chosen = null;
// What the controls show, while the session is being watched.
let shown = null;
let isOutdated = false;
let isReading = false;

const changeable = (state) => JSON.stringify(["epoch", "name", "frozen", ...TUNED].map((name) => state[name]));

function showDetail(detail) {
  const { id, name, config } = detail;
  if (id !== chosen) return;
  if (!shown) monitor.watch(id, onWatch);
  [shown, isOutdated] = [{ ...detail, ...config }, false];
  byId("session").dataset.condition = "sound";
  byId("session-name").textContent = name || (config.receiver ? "Receiver" : config.algorithm);
  byId("session").classList.toggle("has-no-equalizer", config.receiver?.constellation === "fsk");
  byId("session-id").textContent = id;
  byId("freeze").textContent = config.frozen ? "Unfreeze" : "Freeze";
  showText(byId("session-problem"), null);
  showTuning(config);
  showSettings(detail);
}

function stopWatching(condition) {
  shown = null;
  monitor.stop();
  showCorrections({});
  byId("session").dataset.condition = condition;
}

function showFailure({ status, message }) {
  const condition = UNUSABLE[status];
  isOutdated = true;
  // That it was deleted says more than that it is not there. A server that is away has a banner of its own.
  if (!status || (condition && condition === byId("session").dataset.condition)) return;
  showText(byId("session-problem"), message);
  if (!condition) return;
  stopWatching(condition);
  showState(byId("session-state"), condition);
}

function onWatch(message) {
  // Anything can happen to a session while the connection is lost.
  if (!message) return void (isOutdated = true);
  if (message.type === "error") {
    // The server may have closed the socket for good, so the next refresh watches anew.
    shown = null;
    return showFailure(message);
  }
  showCorrections(message.corrections);
  if (shown && changeable(message) !== changeable(shown)) isOutdated = true;
  if (isOutdated && !isReading) refreshSession();
}

export async function refreshSession() {
  const id = chosen;
  if (!id) return;
  isReading = true;
  try {
    const snapshots = await call("GET", sessionPath(id, "snapshots"));
    if (id === chosen) showSnapshots(snapshots);
    if (id === chosen && (!shown || isOutdated)) showDetail(await call("GET", sessionPath(id)));
  } catch (error) {
    if (id === chosen) showFailure(error);
  }
  isReading = false;
}

export function choose(id) {
  chosen = id;
  stopWatching("unknown");
  byId("session").hidden = !id;
  byId("no-selection").hidden = Boolean(id);
  showText(byId("session-problem"), null);
  showSnapshots([]);
  discardEdits();
  byId("session").querySelectorAll("form").forEach(clearProblems);
  if (!id) return;
  byId("session-name").textContent = id;
  byId("session-id").textContent = "";
  // For the keyboard, and for a phone, where the session lies below the list.
  byId("session-name").focus();
  refreshSession();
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

connectRetuning(() => chosen, showDetail);
connectSnapshots(() => chosen, showDetail, refreshSession);
