// A model, fitted to dropped recordings.

import { byId, digits, inDb } from "../dom.js";
import * as pictures from "../plots/pictures.js";
import { connectJob } from "./job.js";

const { features, taps } = byId("identify-form").elements;

features.addEventListener("change", () => {
  taps.placeholder = features.value === "auto" ? "automatic" : "16";
});

function figuresOf(fit) {
  return {
    Model: `${fit.features}, ${fit.taps} taps`,
    [fit.overlap.held_out ? "Held-out NMSE" : "Training NMSE"]: inDb(fit.nmse_db),
    "Without outliers": inDb(fit.robust_nmse_db),
    "Linear baseline": inDb(fit.baseline_robust_nmse_db),
    Outliers: `${(100 * fit.outlier_share).toFixed(2)}%`,
    Delay: `${fit.peak_delay.toFixed(2)} samples`,
    Gain: `${digits(Math.hypot(...fit.gain))} at ${Math.atan2(fit.gain[1], fit.gain[0]).toFixed(2)} rad`,
    "Carrier offset": fit.carrier_offset ? `${digits(fit.carrier_offset)} cycles/sample` : null,
    "Clock offset": fit.clock_offset_ppm ? `${digits(fit.clock_offset_ppm)} ppm` : null,
    Fitted: `${fit.overlap.samples.toLocaleString("en")} samples`,
  };
}

function plotsOf({ views, delay, frequency_response, candidates }) {
  const { input, measured, model, spectra } = views;
  return {
    "AM/AM": pictures.amAm(input, { measured, model }),
    "AM/PM": pictures.amPm(input, { measured, model }),
    "Output and residual spectra": pictures.spectra({ output: spectra.output, residual: spectra.residual }),
    Taps: pictures.taps(views.taps, "samples", delay),
    "Frequency response": pictures.response(frequency_response),
    "Input spectrum": pictures.spectrum(spectra.input, "Power (dB)"),
    "Error along the recording": pictures.errorsAlong(views.errors),
    "Models tried": candidates.length && pictures.candidates(candidates),
  };
}

const labels = { saveAs: "fit.json", start: "Start a session from this model", sessionName: "Model" };

connectJob("identify", labels, (fit) => ({
  verdict: fit.verdict,
  figures: figuresOf(fit),
  remark:
    `The linear baseline is the NMSE of a plain least-squares fit with the same ${fit.taps} taps, ` +
    'on the same samples as "Without outliers". The gap between the two is what this model gains over it.',
  plots: plotsOf(fit),
}));
