// A predistorter, made from an amplifier's dropped recordings.

import { digits, inDb } from "../dom.js";
import * as pictures from "../plots/pictures.js";
import { connectJob } from "./job.js";

function figuresOf({ before, after, amplifier }) {
  const change = (name, text) => (after[name] == null ? null : `${text(before[name])} to ${text(after[name])}`);
  return {
    "Predicted ACPR": change("acpr_db", inDb),
    "Predicted EVM": change("evm_percent", (percent) => `${percent.toFixed(2)}%`),
    "Power given up": inDb(after.power_loss_db),
    "Peak drive": change("peak_drive", digits),
    "Amplifier model's NMSE": inDb(amplifier.robust_nmse_db),
  };
}

function plotsOf({ input, before, after, spectra }) {
  return {
    "Predicted output spectra": pictures.spectra({ before: spectra.before, after: spectra.after }),
    "AM/AM": pictures.amAm(input, { before, after }),
    "AM/PM": pictures.amPm(input, { before, after }),
  };
}

const labels = { saveAs: "predistorter.json", start: "Start a frozen session from it", sessionName: "Predistorter" };

connectJob("predistort", labels, (result) => ({
  verdict: result.verdict,
  figures: figuresOf(result),
  plots: plotsOf(result.views),
}));
