// Identification, and a predistorter, from dropped recordings.

import { byId, digits, inDb, showFigures } from "./dom.js";
import { connectJob } from "./jobs.js";
import * as pictures from "./pictures.js";
import { Plot } from "./plot.js";

const plotsIn = (id, titles) => titles.map((title) => new Plot(byId(id), title));
const fitTitles = ["Taps", "Frequency response", "Models tried"];
const [tapsPlot, responsePlot, triedPlot] = plotsIn("fit-plots", fitTitles);
const [spectraPlot, transferPlot] = plotsIn("predistorter-plots", ["Predicted output spectra", "AM/AM"]);
const { features, taps } = byId("identify-form").elements;

features.addEventListener("change", () => {
  taps.placeholder = features.value === "auto" ? "automatic" : "16";
});

connectJob("identify", "fit", "Identified model", (fit) => {
  showFigures(byId("fit-figures"), {
    Model: `${fit.features}, ${fit.taps} taps`,
    "Held-out NMSE": inDb(fit.nmse_db),
    "Without outliers": inDb(fit.robust_nmse_db),
    "Linear baseline": inDb(fit.baseline_robust_nmse_db),
    Outliers: `${(100 * fit.outlier_share).toFixed(2)}%`,
    Delay: `${fit.peak_delay.toFixed(2)} samples`,
    Gain: `${digits(Math.hypot(...fit.gain))} at ${Math.atan2(fit.gain[1], fit.gain[0]).toFixed(2)} rad`,
    "Carrier offset": fit.carrier_offset ? `${digits(fit.carrier_offset)} cycles/sample` : null,
    "Clock offset": fit.clock_offset_ppm ? `${digits(fit.clock_offset_ppm)} ppm` : null,
    Fitted: `${fit.overlap.samples.toLocaleString("en")} samples`,
  });
  tapsPlot.show(pictures.taps(fit.views.taps, "samples", fit.delay));
  responsePlot.show(pictures.response(fit.frequency_response));
  triedPlot.canvas.parentElement.hidden = !fit.candidates.length;
  triedPlot.show(pictures.candidates(fit.candidates));
});

connectJob("predistort", "predistorter", "Predistorter", ({ before, after, views, amplifier }) => {
  const change = (name, text) => (after[name] == null ? null : `${text(before[name])} to ${text(after[name])}`);
  showFigures(byId("predistorter-figures"), {
    "Predicted ACPR": change("acpr_db", inDb),
    "Predicted EVM": change("evm_percent", (percent) => `${percent.toFixed(2)}%`),
    "Power given up": inDb(after.power_loss_db),
    "Peak drive": change("peak_drive", digits),
    "Amplifier model's NMSE": inDb(amplifier.robust_nmse_db),
  });
  spectraPlot.show(pictures.spectraBeforeAndAfter(views.spectra));
  transferPlot.show(pictures.transferBeforeAndAfter(views));
});
