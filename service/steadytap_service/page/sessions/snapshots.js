// A session's snapshots: those that the server keeps, and files.

import { call, send, sessionPath } from "../api.js";
import { byId, download, element } from "../dom.js";
import { onSubmit, valueOf } from "../forms.js";
import { readSaved } from "./saved.js";

const list = byId("snapshot-list");
let listed = null;

function row({ name, samples }) {
  const button = (label) => element("button", { name: label, value: name, "aria-label": `${label} ${name}` }, label);
  const title = element("span", {}, `${name} (at sample ${samples.toLocaleString("en")})`);
  return element("li", {}, title, ...["Restore", "Download", "Remove"].map(button));
}

// An unchanged list is left alone, so that the keyboard's focus stays where it is.
export function showSnapshots(snapshots) {
  if (listed !== JSON.stringify(snapshots)) list.replaceChildren(...snapshots.map(row));
  listed = JSON.stringify(snapshots);
}

const mayRestore = (source) =>
  confirm(`Replace this session's settings, and all that it has learnt, with ${source}? This cannot be undone.`);

async function save(path, name) {
  download(`${name}.json`, await (await send("GET", path)).blob());
}

export function connectSnapshots(chosen, showDetail, refresh) {
  const [form, fileForm] = [byId("snapshot-form"), byId("restore-form")];

  onSubmit(form, async ({ value: action }) => {
    if (action === "download") return save(sessionPath(chosen(), "snapshot"), chosen());
    const name = valueOf(form.elements.name, new Date().toISOString().slice(0, 19));
    await call("POST", sessionPath(chosen(), "snapshots"), { name });
    form.reset();
    await refresh();
  });

  onSubmit(byId("snapshot-actions"), async ({ name: action, value: name }) => {
    const path = sessionPath(chosen(), "snapshots", name);
    if (action === "Download") await save(path, `${chosen()} ${name}`);
    if (action === "Restore" && mayRestore(`the snapshot "${name}"`)) showDetail(await call("POST", `${path}/restore`));
    if (action === "Remove" && confirm(`Remove the snapshot "${name}"?`)) {
      await call("DELETE", path);
      await refresh();
      form.elements.name.focus();
    }
  });

  fileForm.addEventListener("change", () => fileForm.requestSubmit());
  onSubmit(fileForm, async () => {
    const path = sessionPath(chosen(), "snapshot");
    const { name, kind, text } = await readSaved(fileForm.elements.saved);
    if (kind !== "snapshot") throw new Error(`${name} holds a model, which can only start a new session.`);
    if (mayRestore(`the file "${name}"`)) showDetail(await call("PUT", path, text));
  });
}
