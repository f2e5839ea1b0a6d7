// Building the page. Whatever comes from a user or the server goes in as text, never as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

export const fromTemplate = (id) => byId(id).content.cloneNode(true);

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
export const exactly = (value) => value.toLocaleString("en", { maximumSignificantDigits: 12 });
export const inDb = (value) => (value == null ? null : `${value.toFixed(1)} dB`);

export function withPrefix(value, unit = "") {
  const step = Math.min(Math.max(Math.floor(Math.log10(Math.abs(value) || 1) / 3), 0), 4);
  return `${digits(value / 1000 ** step)}${unit && " "}${["", "k", "M", "G", "T"][step]}${unit}`;
}

export function download(name, blob) {
  const link = element("a", { download: name, href: URL.createObjectURL(blob) });
  link.click();
  // The browser reads it some time after the click.
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}
