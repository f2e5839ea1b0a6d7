// The list of sessions, and the form that adds one.

import { call } from "./api.js";
import { byId, element, onSubmit, settingsOf, showState, withPrefix } from "./dom.js";
import { qualityOf } from "./monitor.js";

const PAGE_SIZE = 100;
const rows = new Map();
let limit = PAGE_SIZE;

function newRow(id) {
  const parts = [element("b"), element("span", { class: "state" }), element("span", { class: "hint" })];
  return element("li", {}, element("a", { href: `#sessions/${id}` }, ...parts));
}

export function markChosen() {
  for (const row of rows.values()) row.firstChild.ariaCurrent = row.firstChild.hash === location.hash ? "true" : null;
}

// Rows are changed in place, so that the keyboard's focus stays where it is.
export async function refreshList() {
  const sessions = await call("GET", `/v1/sessions?limit=${limit}`);
  const list = byId("session-list");
  const present = new Set(sessions.map(({ id }) => id));
  for (const [id, row] of rows) if (!present.has(id) && rows.delete(id)) row.remove();
  sessions.forEach((session, index) => {
    if (!rows.has(session.id)) rows.set(session.id, newRow(session.id));
    const row = rows.get(session.id);
    const [name, state, figures] = row.firstChild.children;
    const [quality, value] = qualityOf(session);
    name.textContent = session.name || session.id;
    showState(state, session.status);
    figures.textContent = [
      session.streaming ? withPrefix(session.rate, "S/s") : "no stream",
      value && `${quality} ${value}`,
    ]
      .filter(Boolean)
      .join(" · ");
    if (list.children[index] !== row) list.insertBefore(row, list.children[index] ?? null);
  });
  byId("no-sessions").hidden = sessions.length > 0;
  byId("more-sessions").hidden = sessions.length < limit || limit >= 10000;
  markChosen();
}

byId("more-sessions").addEventListener("click", () => (limit = Math.min(4 * limit, 10000)));

byId("is-receiver").addEventListener("change", ({ target }) => {
  byId("receiver-fields").disabled = byId("receiver-fields").hidden = !target.checked;
});

onSubmit(byId("create-form"), async () => {
  const { id } = await call("POST", "/v1/sessions", settingsOf(byId("create-form")));
  byId("create").open = false;
  location.hash = `#sessions/${id}`;
  await refreshList();
});
