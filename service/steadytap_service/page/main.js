// Which view is shown, and whether the server is there.

import { call, hasToken, setToken } from "./api.js";
import { byId, element, onSubmit, showText } from "./dom.js";
import "./identify.js";
import { markChosen, refreshList } from "./list.js";
import { choose } from "./session.js";
import { startSimulation } from "./simulation.js";

const VIEWS = ["sessions", "simulate", "identify", "predistort"];
let connected = false;
let description = null;

function route() {
  const [name, id] = location.hash.slice(1).split("/");
  const view = VIEWS.includes(name) ? name : VIEWS[0];
  for (const other of VIEWS) byId(other).hidden = other !== view;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${view}` ? "page" : null;
  markChosen();
  if (!connected) return;
  choose(view === "sessions" ? id : null);
  if (view === "simulate") startSimulation();
}

// The choices are the server's own, from its OpenAPI document.
function fillChoices({ schemas }) {
  for (const select of document.querySelectorAll("select[data-choices]")) {
    const [model, field] = select.dataset.choices.split(".");
    const schema = Object.entries(schemas).find(([name]) => name.startsWith(model))[1].properties[field];
    const preselect = !select.options.length;
    select.append(...(schema.enum ?? schema.anyOf[0].enum).map((choice) => element("option", {}, choice)));
    if (preselect) select.value = schema.default;
    delete select.dataset.choices;
  }
}

async function refresh() {
  if (!description) {
    description = (await call("GET", "/openapi.json")).components;
    fillChoices(description);
    // Asking first spares the server a refusal that is certain.
    if (description.securitySchemes && !hasToken()) return byId("token-dialog").showModal();
  }
  await refreshList();
  showText(byId("offline"), null);
  if (!connected) {
    connected = true;
    route();
  }
}

async function poll() {
  try {
    if (!byId("token-dialog").open) await refresh();
  } catch (error) {
    connected = false;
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
route();
poll();
