// The signals in a dropped recording, and the ways to receive each.

import { byId, digits, element, exactly, inDb, showFigures } from "../dom.js";
import { onSubmit } from "../forms.js";
import { meanAndPeak, spectrogram } from "../plots/spectrogram.js";
import { asName, offerSettings, startSession } from "../sessions/create.js";
import { commandBox } from "../shell.js";
import { connectJob } from "./job.js";

const CARRIERS_SHOWN = 5;
const form = byId("survey-form");
let isRateUsed = false;

const unitsOf = ({ sample_rate }) =>
  sample_rate
    ? { hertz: "Hz", baud: "Bd", seconds: "s" }
    : { hertz: "cycles/sample", baud: "symbols/sample", seconds: "samples" };
const inUnit = (value, unit) => (value == null ? null : `${exactly(value)} ${unit}`);

function when({ times }, survey) {
  const on = times.reduce((sum, [start, stop]) => sum + stop - start, 0);
  if (on > 0.98 * survey.spectrogram.duration) return "always";
  const span = `${digits(times[0][0], 4)} to ${digits(times.at(-1)[1], 4)} ${unitsOf(survey).seconds}`;
  return times.length > 1 ? `${span}, ${times.length} times` : span;
}

function figuresOf(signal, survey) {
  const { hertz, baud } = unitsOf(survey);
  return {
    Carrier: inUnit(signal.frequency_offset, hertz),
    Drift: Math.abs(signal.drift) > 0.01 * signal.bandwidth ? inUnit(signal.drift, hertz) : null,
    Width: inUnit(signal.bandwidth, hertz),
    "Symbol rate": inUnit(signal.symbol_rate, baud) ?? "none seen",
    "Roll-off": signal.rolloff,
    [signal.symbol_rate ? "Es/N0" : "SNR"]: inDb(signal.snr_db),
    On: when(signal, survey),
  };
}

function card(signal, number, survey, title) {
  const { constellation, receiver, command } = signal;
  const [heading, figures] = [`Signal ${number}: ${constellation ?? "unknown modulation"}`, element("dl")];
  const made = element("form", { class: "panel stack" }, element("h3", {}, heading), figures);
  figures.className = "figures plain";
  showFigures(figures, figuresOf(signal, survey));
  if (command) made.append(commandBox(command));
  if (!receiver) return made;
  const label = constellation ? "Make a session" : "Make a session with a constellation that you choose";
  made.append(element("div", { class: "row" }, element("button", constellation ? { class: "primary" } : {}, label)));
  onSubmit(made, async () => {
    const settings = { receiver, name: asName(`Signal ${number} of ${title}`) };
    if (constellation) return startSession(settings);
    location.hash = "#sessions";
    offerSettings(settings);
  });
  return made;
}

function remarksOf(survey) {
  const carriers = survey.carriers.map(({ frequency_offset }) => inUnit(frequency_offset, unitsOf(survey).hertz));
  const more = carriers.length > CARRIERS_SHOWN ? `, and ${carriers.length - CARRIERS_SHOWN} weaker` : "";
  return [
    survey.summary,
    carriers.length && `Bare carriers: ${carriers.slice(0, CARRIERS_SHOWN).join("; ")}${more}.`,
    ...survey.notes,
    survey.sample_rate
      ? `The sample rate is ${inUnit(survey.sample_rate, "Hz")}.`
      : "The file states no sample rate, so frequencies are in cycles a sample. Give it above to get Hz.",
  ].filter(Boolean);
}

const start = connectJob("survey", { saveAs: "survey.json" }, (survey, title) => ({
  verdict: remarksOf(survey).join("\n"),
  plots: { Spectrum: meanAndPeak(survey), Spectrogram: spectrogram(survey) },
  details: survey.signals.map((signal, index) => card(signal, index + 1, survey, title)),
}));

// The rate that was given for one file would override that which the next one states.
form.elements.sample_rate.addEventListener("input", () => (isRateUsed = false));
form.addEventListener("submit", () => (isRateUsed = true));
form.elements.x.addEventListener("change", ({ target }) => {
  if (isRateUsed) form.elements.sample_rate.value = "";
  if (target.files.length) start();
});
