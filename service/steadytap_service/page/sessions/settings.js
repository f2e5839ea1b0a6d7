// How a session is set up: its settings, the command that streams to it, and copies with other settings.

import { hasToken } from "../api.js";
import { byId, element, exactly, showFigures } from "../dom.js";
import { onSubmit } from "../forms.js";
import { commandBox, commandLine } from "../shell.js";
import { asName, offerSettings, startSession } from "./create.js";

let session = null;
let corrections = {};

function inWords(value) {
  if (Array.isArray(value)) return `${value.length} points`;
  return typeof value === "number" ? exactly(value) : String(value);
}

function listed({ receiver, ...filter }) {
  const given = Object.entries({ ...receiver, ...filter }).filter(([, value]) => value !== null);
  return Object.fromEntries(given.map(([name, value]) => [name, inWords(value)]));
}

function streamCommand({ id, config }) {
  const inputs = Array.from({ length: config.inputs }, (_, index) => (config.inputs > 1 ? `X${index + 1}` : "X"));
  const files = config.receiver ? ["RECORDING"] : [...inputs, "D"];
  const line = commandLine(["steadytap", "stream", ...files, "--server", location.origin, "--session", id]);
  const hint = `Put your ${files.length > 1 ? "files" : "file"} in place of ${files.join(", ")}.`;
  return [commandBox(line), element("p", { class: "hint" }, hint, hasToken() ? " Set STEADYTAP_TOKEN first." : "")];
}

export function showSettings(detail) {
  session = detail;
  showFigures(byId("settings"), listed({ ...detail.settings, taps: detail.config.taps }));
  showFigures(byId("all-settings"), listed(detail.config));
  byId("stream-command").replaceChildren(...streamCommand(detail));
}

export function showCorrections(named) {
  const changes = Object.entries((corrections = named)).map(([name, value]) => `${name} ${inWords(value)}`);
  byId("correct-form").hidden = !changes.length;
  byId("correct-form").querySelector("button").textContent = `Make a copy with ${changes.join(" and ")}`;
}

function copy(remark) {
  const { name, id, settings } = session;
  const receiver = settings.receiver && { ...settings.receiver, ...corrections };
  return { ...settings, receiver, name: asName(`${name || id} (${remark})`) };
}

onSubmit(byId("correct-form"), () => startSession(copy("corrected")));
byId("copy-settings").addEventListener("click", () => offerSettings(copy("copy")));
