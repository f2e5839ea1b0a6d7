// Building the page. Whatever comes from a user or the server goes in as text, never as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

export function showText(target, text) {
  target.hidden = !text;
  if (target.textContent !== (text ?? "")) target.textContent = text ?? "";
}

export function showState(badge, status) {
  badge.hidden = !status;
  badge.textContent = badge.dataset.state = status.split(":")[0];
}

export function showFigures(list, figures) {
  const known = Object.entries(figures).filter(([, value]) => value != null);
  list.replaceChildren(
    ...known.map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value))),
  );
}

export const digits = (value, count = 3) => String(Number(value.toPrecision(count)));
export const inDb = (value) => (value == null ? null : `${value.toFixed(1)} dB`);

export function withPrefix(value, unit = "") {
  const step = Math.min(Math.max(Math.floor(Math.log10(Math.abs(value) || 1) / 3), 0), 4);
  return `${digits(value / 1000 ** step)}${unit && " "}${["", "k", "M", "G", "T"][step]}${unit}`;
}

// A form's filled-in fields as settings. A name with a dot is nested. What is no number goes as it was typed,
// so that the server says what is wrong with it.
export function settingsOf(form, empty = undefined) {
  const settings = {};
  for (const [name, text] of new FormData(form)) {
    const isNumber = "number" in form.elements[name].dataset && Number.isFinite(Number(text));
    const [outer, inner] = name.split(".");
    const value = text.trim() === "" ? empty : isNumber ? Number(text) : text;
    if (inner) settings[outer] = { ...settings[outer], [inner]: value };
    else settings[outer] = value;
  }
  return settings;
}

export function clearProblems(form) {
  for (const shown of form.querySelectorAll(".problem")) shown.remove();
  for (const field of form.querySelectorAll("[aria-invalid]")) field.removeAttribute("aria-invalid");
}

// The server's own message, beside the field that it names or else at the end of the form.
export function showProblem(form, error) {
  const problems = error.errors?.length ? error.errors : [{ loc: [], msg: error.message }];
  for (const { loc, msg } of problems) {
    // A message that is about several fields goes beside the one that it names first.
    const words = [loc.join("."), ...(msg.match(/\w+/g) ?? [])];
    const isNamed = (word) => (field) => word && (field.name === word || field.name.endsWith(`.${word}`));
    const field = words.map((word) => [...form.elements].find(isNamed(word))).find(Boolean);
    const label = field?.closest("label:not([hidden])");
    const text = label || !loc.length ? msg : `${loc.join(".")}: ${msg}`;
    (label ?? form).append(element("span", { class: "problem", role: "alert" }, text));
    if (label) field.setAttribute("aria-invalid", "true");
  }
}

export function onSubmit(form, act) {
  let busy = false;
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (busy) return;
    busy = true;
    clearProblems(form);
    await act(event.submitter).catch((error) => showProblem(form, error));
    busy = false;
  });
}
