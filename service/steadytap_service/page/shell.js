// Commands for a POSIX shell, shown so that they can be copied.

import { element } from "./dom.js";

const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\"'\"'")}'`);

export const commandLine = (words) => words.map(quoted).join(" ");

export function commandBox(line) {
  // A line that broke after a hyphen would read as another option.
  const words = line.split(/( +)/).map((word) => (word.startsWith("-") ? element("span", {}, word) : word));
  const [text, copy] = [element("code", {}, ...words), element("button", { type: "button" }, "Copy")];
  // Only a page on loopback or HTTPS may write to the clipboard.
  copy.hidden = !navigator.clipboard;
  copy.addEventListener("blur", () => (copy.textContent = "Copy"));
  copy.addEventListener("click", () =>
    navigator.clipboard.writeText(line).then(
      () => (copy.textContent = "Copied"),
      () => getSelection().selectAllChildren(text),
    ),
  );
  return element("div", { class: "command" }, text, copy);
}
