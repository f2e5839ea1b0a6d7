// Which view is shown, and whether the server is there.

import { call, hasToken, setToken } from "./api.js";
import { byId, showText } from "./dom.js";
import { onSubmit } from "./forms.js";
import "./jobs/identify.js";
import "./jobs/predistort.js";
import "./jobs/survey.js";
import { fillForms } from "./schema.js";
import { markChosen, refreshList } from "./sessions/list.js";
import { choose, refreshSession } from "./sessions/session.js";
import { simulate } from "./simulation.js";

const VIEWS = [...document.querySelectorAll("main > section")].map(({ id }) => id);
let admitted = false;
let description = null;

function route() {
  const [name, id] = location.hash.slice(1).split("/");
  const view = VIEWS.includes(name) ? name : VIEWS[0];
  for (const other of VIEWS) byId(other).hidden = other !== view;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${view}` ? "page" : null;
  markChosen();
  if (!admitted) return;
  choose(view === "sessions" ? id : null);
  simulate(view === "simulate");
}

async function refresh() {
  if (!description) {
    description = await call("GET", "/openapi.json");
    fillForms(description);
    // Asking first spares the server a refusal that is certain.
    if (description.components.securitySchemes && !hasToken()) return byId("token-dialog").showModal();
  }
  await refreshList();
  showText(byId("offline"), null);
  if (admitted) return refreshSession();
  admitted = true;
  route();
}

async function poll() {
  try {
    if (!byId("token-dialog").open) await refresh();
  } catch (error) {
    if (error.status === 401) byId("token-dialog").showModal();
    showText(byId("offline"), error.status === 401 ? null : `${error.message} Trying again…`);
  }
  setTimeout(poll, 1000);
}

onSubmit(byId("token-form"), async () => {
  setToken(byId("token-form").elements.token.value.trim());
  await refresh();
  byId("token-form").reset();
  byId("token-dialog").close();
});

addEventListener("hashchange", route);
// A browser may keep a page that was left, with its connections, for the Back button.
addEventListener("pagehide", () => simulate(false));
addEventListener("pageshow", ({ persisted }) => persisted && route());
route();
poll();
