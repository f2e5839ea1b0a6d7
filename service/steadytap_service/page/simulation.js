// A simulated signal, with the default beside NLMS on the same samples.

import { listen } from "./api.js";
import { byId, element } from "./dom.js";
import { clearProblems, onSubmit, showProblem } from "./forms.js";
import { Monitor } from "./plots/monitor.js";

const form = byId("simulation-form");
let signal = null;

const contenders = [0, 1].map(() => {
  const [title, badge, place] = [element("h2"), element("span", { class: "state" }), element("article")];
  const monitor = new Monitor(place, badge, ["before", "after", "errors"]);
  place.prepend(element("div", { class: "heading" }, title, badge));
  byId("contenders").append(place);
  return { title, monitor };
});

contenders.forEach(({ monitor }, index) => (monitor.rival = contenders[1 - index].monitor));

function sendConditions() {
  for (const slider of form.querySelectorAll("[type=range]")) {
    slider.ariaValueText = slider.value + slider.dataset.unit;
    slider.parentElement.querySelector(".value").textContent = slider.ariaValueText;
  }
  const value = (name) => form.elements[name].valueAsNumber;
  signal?.send({
    snr_db: value("snr_db"),
    impulse_rate: value("impulse_percent") / 100,
    impulse_db: value("impulse_db"),
  });
}

function onMessage(message) {
  clearProblems(form);
  if (message.type === "error") {
    if (message.status !== 503) run(false);
    showProblem(form, message);
    return;
  }
  sendConditions();
  message.sessions.forEach(({ id, name }, index) => {
    contenders[index].title.textContent = name;
    contenders[index].monitor.watch(id);
  });
}

// The server deletes the sessions when this socket closes.
function run(on) {
  for (const { monitor } of contenders) monitor.stop();
  signal?.close();
  signal = on ? listen(`/v1/simulation?signal=${form.elements.signal.value}`, onMessage) : null;
  byId("simulation-toggle").textContent = on ? "Stop" : "Start";
  for (const remark of byId("simulate").querySelectorAll("[data-signal]")) {
    remark.hidden = remark.dataset.signal !== form.elements.signal.value;
  }
  byId("contenders").hidden = !on;
  byId("simulation-idle").hidden = on;
}

export function simulate(on) {
  if (on !== Boolean(signal)) run(on);
}

form.addEventListener("input", ({ target }) => (target.name === "signal" ? run(Boolean(signal)) : sendConditions()));
onSubmit(form, async () => run(!signal));
run(false);
sendConditions();
