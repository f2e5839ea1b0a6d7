// Identification from two dropped recordings.

import { Refused, call, noAnswer, send } from "./api.js";
import { byId, digits, inDb, onSubmit, showFigures } from "./dom.js";
import * as pictures from "./pictures.js";
import { Plot } from "./plot.js";

const form = byId("identify-form");
const [tapsPlot, responsePlot, triedPlot] = ["Taps", "Frequency response", "Models tried"].map(
  (title) => new Plot(byId("fit-plots"), title),
);
let model = null;
let job = null;

for (const zone of form.querySelectorAll(".drop")) {
  for (const kind of ["dragover", "dragleave", "drop"]) {
    zone.addEventListener(kind, (event) => {
      event.preventDefault();
      zone.classList.toggle("over", kind === "dragover");
      if (kind === "drop") zone.querySelector("input").files = event.dataTransfer.files;
    });
  }
}

form.elements.features.addEventListener("change", ({ target }) => {
  form.elements.taps.placeholder = target.value === "auto" ? "automatic" : "16";
});

async function* linesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const read = () => reader.read().catch(() => ({ done: true }));
  let rest = "";
  for (let part = await read(); !part.done; part = await read()) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

function showFit(fit) {
  model = fit.model;
  byId("fit").hidden = false;
  showFigures(byId("fit-figures"), {
    Model: `${fit.features}, ${fit.taps} taps`,
    "Held-out NMSE": inDb(fit.nmse_db),
    "Without outliers": inDb(fit.robust_nmse_db),
    "Linear baseline": inDb(fit.baseline_robust_nmse_db),
    Outliers: `${(100 * fit.outlier_share).toFixed(2)}%`,
    Delay: `${fit.peak_delay.toFixed(2)} samples`,
    Gain: `${digits(Math.hypot(...fit.gain))} at ${Math.atan2(fit.gain[1], fit.gain[0]).toFixed(2)} rad`,
    "Carrier offset": fit.carrier_offset ? `${digits(fit.carrier_offset)} cycles/sample` : null,
    Fitted: `${fit.overlap.samples.toLocaleString("en")} samples`,
  });
  tapsPlot.show(
    pictures.taps(
      fit.impulse_response.map((tap) => Math.hypot(...tap)),
      "samples",
      fit.delay,
    ),
  );
  responsePlot.show(pictures.response(fit.frequency_response));
  triedPlot.canvas.parentElement.hidden = !fit.candidates.length;
  triedPlot.show(pictures.candidates(fit.candidates));
  URL.revokeObjectURL(byId("fit-download").href);
  byId("fit-download").href = URL.createObjectURL(new Blob([JSON.stringify(fit)], { type: "application/json" }));
}

async function identify(signal) {
  const options = { headers: { Accept: "application/x-ndjson" }, signal };
  const started = Date.now();
  let fit = null;
  byId("identify-progress").textContent = "uploading";
  for await (const line of linesOf(await send("POST", "/v1/identify", new FormData(form), options))) {
    if (line.detail) throw new Refused(line.status, line);
    if (line.result) fit = line.result;
    else byId("identify-progress").textContent = `${line.stage}, ${Math.round((Date.now() - started) / 1000)} s`;
  }
  if (!fit) throw noAnswer();
  return fit;
}

onSubmit(form, async () => {
  job = new AbortController();
  byId("fit").hidden = true;
  byId("identify-cancel").hidden = false;
  try {
    showFit(await identify(job.signal));
  } catch (error) {
    if (!job.signal.aborted) throw error;
  } finally {
    byId("identify-progress").textContent = "";
    byId("identify-cancel").hidden = true;
  }
});

byId("identify-cancel").addEventListener("click", () => {
  job.abort();
  byId("identify-start").focus();
});

onSubmit(byId("fit-actions"), async () => {
  const { id } = await call("POST", "/v1/sessions", { model, name: "Identified model" });
  location.hash = `#sessions/${id}`;
});
