// The settings that can change while a session runs. Others may be changing them too.

import { call, sessionPath } from "../api.js";
import { byId, showText } from "../dom.js";
import { onSubmit, valueOf } from "../forms.js";

const form = byId("retune-form");
const fields = [...form.querySelectorAll("input")];
// A field's default is what the server has.
const isEdited = (field) => field.value !== field.defaultValue;
const noteOf = (field) => field.parentElement.querySelector(".note");

export const TUNED = fields.map(({ name }) => name);

function discardEdit(field) {
  field.value = field.defaultValue;
  showText(noteOf(field), null);
}

export const discardEdits = () => fields.forEach(discardEdit);

export function showTuning(config) {
  const recursive = config.update === "recursive";
  const applies = { step_size: !recursive, forgetting_factor: recursive, kernel_width: config.width !== "none" };
  for (const field of fields) {
    const [present, wasEdited] = [String(config[field.name] ?? ""), isEdited(field)];
    field.disabled = field.parentElement.hidden = !applies[field.name];
    if (present === field.defaultValue) continue;
    field.defaultValue = present;
    if (wasEdited && isEdited(field)) showText(noteOf(field), `Changed elsewhere to ${present || "automatic"}.`);
    else discardEdit(field);
  }
}

export function connectRetuning(chosen, showDetail) {
  onSubmit(form, async () => {
    const edited = fields.filter((field) => !field.disabled && isEdited(field));
    const typed = new Map(edited.map((field) => [field, field.value]));
    const changes = Object.fromEntries(edited.map((field) => [field.name, valueOf(field, null)]));
    showDetail(await call("PATCH", sessionPath(chosen()), changes));
    edited.filter((field) => field.value === typed.get(field)).forEach(discardEdit);
  });
}
