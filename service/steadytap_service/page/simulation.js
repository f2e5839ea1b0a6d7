// A simulated signal, with the default beside NLMS on the same samples.

import { listen } from "./api.js";
import { byId, clearProblems, element, onSubmit, showProblem } from "./dom.js";
import { Monitor } from "./monitor.js";

const form = byId("simulation-form");
let signal = null;

const contenders = [0, 1].map(() => {
  const parts = {
    link: element("a"),
    state: element("span", { class: "state" }),
    diagnosis: element("p", { class: "banner advice", role: "status" }),
    figures: element("dl", { class: "figures" }),
    plots: element("div", { class: "plots" }),
  };
  const heading = element("div", { class: "heading" }, element("h2", {}, parts.link), parts.state);
  byId("contenders").append(element("article", {}, heading, parts.diagnosis, parts.figures, parts.plots));
  return new Monitor(parts, ["before", "after", "errors"]);
});

function sendConditions() {
  for (const slider of form.querySelectorAll("[type=range]"))
    slider.parentElement.querySelector("output").value = slider.value;
  const value = (name) => form.elements[name].valueAsNumber;
  signal?.send({
    snr_db: value("snr_db"),
    impulse_rate: value("impulse_percent") / 100,
    impulse_db: value("impulse_db"),
  });
}

function onMessage(message) {
  if (message.type === "error") {
    if (message.status !== 503) run(false);
    showProblem(form, message);
    return;
  }
  clearProblems(form);
  sendConditions();
  message.sessions.forEach(({ id, name }, index) => {
    Object.assign(contenders[index].parts.link, { textContent: name, href: `#sessions/${id}` });
    contenders[index].watch(id);
  });
}

function run(on) {
  for (const contender of contenders) contender.stop();
  signal?.close();
  signal = on ? listen(`/v1/simulation?signal=${form.elements.signal.value}`, onMessage) : null;
  byId("simulation-toggle").textContent = on ? "Stop" : "Start";
  byId("contenders").hidden = !on;
  byId("simulation-idle").hidden = on;
}

export function startSimulation() {
  if (!signal) run(true);
}

form.addEventListener("input", ({ target }) => (target.name === "signal" ? run(Boolean(signal)) : sendConditions()));
onSubmit(form, async () => run(!signal));
run(false);
sendConditions();
