// The list of sessions: searching it, and renaming them.

import { call, sessionPath } from "../api.js";
import { byId, element, showState, withPrefix } from "../dom.js";
import { onSubmit } from "../forms.js";
import { qualityOf } from "../plots/monitor.js";

const PAGE_SIZE = 100;
const rows = new Map();
let limit = PAGE_SIZE;
let [asked, answered] = [0, 0];

function newRow(id) {
  const parts = [element("b"), element("span", { class: "state" }), element("span", { class: "hint" })];
  const link = element("a", { href: `#sessions/${id}` }, ...parts);
  return element("li", {}, link, element("button", { value: id }, "Rename"));
}

function activityOf({ streaming, rate, last_used }) {
  if (streaming) return withPrefix(rate, "S/s");
  const minutes = last_used ? (Date.now() / 1000 - last_used) / 60 : 0;
  const [size, unit] = Object.entries({ 1: "min", 60: "h", 1440: "d" }).findLast(([size]) => minutes >= size) ?? [];
  return unit ? `idle ${Math.floor(minutes / size)} ${unit}` : "no stream";
}

function fillRow(row, session) {
  const [name, state, figures] = row.firstChild.children;
  const [quality, value] = qualityOf(session);
  name.textContent = name.title = session.name || session.id;
  showState(state, session.status);
  figures.textContent = [activityOf(session), value && `${quality} ${value}`].filter(Boolean).join(" · ");
  row.lastChild.ariaLabel = `Rename ${name.textContent}`;
  row.lastChild.dataset.name = session.name;
}

export function markChosen() {
  for (const row of rows.values()) row.firstChild.ariaCurrent = row.firstChild.hash === location.hash ? "true" : null;
}

// Rows are changed in place, so that the keyboard's focus stays where it is.
export async function refreshList() {
  const [turn, search] = [++asked, byId("search").value.replaceAll(/\p{Cc}/gu, " ").trim()];
  const sessions = await call("GET", `/v1/sessions?${new URLSearchParams({ limit, search })}`);
  // Answers can overtake each other while one types.
  if (turn < answered) return;
  answered = turn;
  const list = byId("session-list");
  const present = new Set(sessions.map(({ id }) => id));
  for (const [id, row] of rows) if (!present.has(id) && rows.delete(id)) row.remove();
  sessions.forEach((session, index) => {
    if (!rows.has(session.id)) rows.set(session.id, newRow(session.id));
    const row = rows.get(session.id);
    fillRow(row, session);
    if (list.children[index] !== row) list.insertBefore(row, list.children[index] ?? null);
  });
  byId("no-sessions").hidden = Boolean(sessions.length || search);
  byId("no-match").hidden = Boolean(sessions.length || !search);
  byId("more-sessions").hidden = sessions.length < limit || limit >= 10000;
  markChosen();
}

// If it fails, so does the next poll, which says why.
const refreshNow = () => refreshList().catch(() => {});

byId("search").addEventListener("input", refreshNow);
byId("more-sessions").addEventListener("click", () => {
  limit = Math.min(4 * limit, 10000);
  refreshNow();
});

onSubmit(byId("list-actions"), async ({ value: id, dataset }) => {
  const name = prompt("The session's new name:", dataset.name);
  if (name === null || name === dataset.name) return;
  await call("PATCH", sessionPath(id), { name });
  await refreshList();
});
