// New sessions: from settings, as a copy of another's, or from a file.

import { call } from "../api.js";
import { byId, showText } from "../dom.js";
import { clearProblems, onSubmit, settingsOf } from "../forms.js";
import { readSaved } from "./saved.js";

const form = byId("create-form");
// Of a copy, the settings that no field can hold, such as a training sequence.
let carried = {};

// A name may be made from a file's, which is less restricted.
export const asName = (text) => [...text.replaceAll(/\p{Cc}/gu, " ")].slice(0, 200).join("");

export async function startSession(body) {
  const { id } = await call("POST", "/v1/sessions", body);
  location.hash = `#sessions/${id}`;
}

function showReceiver(isReceiver) {
  byId("is-receiver").checked = isReceiver;
  for (const fields of form.querySelectorAll("fieldset")) {
    fields.disabled = fields.hidden = fields.classList.contains("of-receiver") !== isReceiver;
  }
}

function clear() {
  form.reset();
  clearProblems(form);
  showReceiver(false);
  showText(byId("carried"), null);
  carried = {};
}

// Opens the form, filled in with these settings.
export function offerSettings({ receiver, ...filter }) {
  const names = [];
  function fill(prefix, settings) {
    const rest = {};
    for (const [name, value] of Object.entries(settings)) {
      const field = form.elements[prefix + name];
      const fits = field && !Array.isArray(value);
      if (field) field.value = fits ? value : "";
      if (!fits) rest[name] = value;
      if (!fits) names.push(name);
    }
    return rest;
  }
  clear();
  carried = { ...fill("", filter), receiver: receiver && fill("receiver.", receiver) };
  showReceiver(Boolean(receiver));
  showText(byId("carried"), names.length ? `Also copied: ${names.join(", ")}.` : null);
  byId("create").open = true;
  byId("more-settings").open = [...byId("more-settings").querySelectorAll("[name]")].some(({ value }) => value);
  form.elements.name.focus();
}

byId("is-receiver").addEventListener("change", ({ target }) => showReceiver(target.checked));

onSubmit(form, async () => {
  const settings = settingsOf(form, carried);
  await startSession(byId("is-receiver").checked ? settings : { ...settings, receiver: undefined });
  byId("create").open = false;
  clear();
});

const fileForm = byId("file-form");
fileForm.addEventListener("change", () => fileForm.requestSubmit());
onSubmit(fileForm, async () => {
  const { name, kind, text } = await readSaved(fileForm.elements.saved);
  await startSession(`{"name": ${JSON.stringify(asName(name.replace(/\.json$/i, "")))}, "${kind}": ${text}}`);
  byId("create").open = false;
});
