// Reading forms, and showing what the server has against them.

import { element } from "./dom.js";

// What is no number goes as it was typed, so that the server says what is wrong with it.
export function valueOf(field, empty = undefined) {
  const text = field.value;
  if (text.trim() === "") return empty;
  return "number" in field.dataset && Number.isFinite(Number(text)) ? Number(text) : text;
}

// The settings of a form's filled-in fields, on top of `base`. A name with a dot is nested.
export function settingsOf(form, base = {}) {
  const settings = structuredClone(base);
  for (const field of form.querySelectorAll("[name]:enabled")) {
    const [outer, inner] = field.name.split(".");
    const [owner, name] = inner ? [(settings[outer] ??= {}), inner] : [settings, outer];
    owner[name] = valueOf(field, owner[name]);
  }
  return settings;
}

export function clearProblems(form) {
  for (const shown of form.querySelectorAll(".problem")) shown.remove();
  for (const field of form.querySelectorAll("[aria-invalid]")) field.removeAttribute("aria-invalid");
}

// Messages about files are written for the command line too, where a field is an option.
const withoutOptions = (message) => message.replaceAll(/ \(--[\w-]+\)|(?<=^| )--(?=[a-z])/g, "");

// The server's own message, beside the field that it names or else at the end of the form.
export function showProblem(form, error) {
  const problems = error.errors?.length ? error.errors : [{ loc: [], msg: error.message }];
  const fields = [...form.querySelectorAll("label:not([hidden]) [name]:enabled")];
  for (const { loc, msg } of problems) {
    // A message that is about several fields goes beside the one that it names first.
    const words = [loc.join("."), ...(msg.match(/\w+/g) ?? [])];
    const isNamed = (word) => (field) => word && (field.name === word || field.name.endsWith(`.${word}`));
    const field = words.map((word) => fields.find(isNamed(word))).find(Boolean);
    const text = withoutOptions(field || !loc.length ? msg : `${loc.join(".")}: ${msg}`);
    (field?.closest("label") ?? form).append(element("span", { class: "problem", role: "alert" }, text));
    field?.setAttribute("aria-invalid", "true");
    field?.closest("details")?.setAttribute("open", "");
  }
}

// One action of a form at a time. If it fails, the form says why. Returns a way to wait until the form is free.
export function onSubmit(form, act) {
  let busy = null;
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (busy) return;
    clearProblems(form);
    await (busy = act(event.submitter).catch((error) => showProblem(form, error)));
    busy = null;
  });
  return () => busy;
}
