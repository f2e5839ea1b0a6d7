// The live plots and figures of one session, fed by its watch stream.

import { listen, sessionPath } from "../api.js";
import { digits, fromTemplate, inDb, showFigures, showState, showText, withPrefix } from "../dom.js";
import * as pictures from "./pictures.js";
import { Plot } from "./plot.js";

// Frames come five times a second, but wait for a long message, which can take two seconds.
const SILENT_SECONDS = 4;
const TITLES = {
  before: "Before",
  after: "After",
  errors: "Error and kernel width",
  taps: "Taps",
  response: "Frequency response",
  spectrum: "Input spectrum",
};

export function qualityOf({ receiver, status, metrics }) {
  if (!receiver) return ["NMSE", inDb(metrics.robust_nmse_db)];
  return ["MER", status === "locked" ? inDb(metrics.mer_db) : null];
}

function figuresOf(frame) {
  const { metrics, receiver } = frame;
  const [quality, value] = qualityOf(frame);
  const count = (number) => (number ? number.toLocaleString("en") : null);
  const inLock = (text) => (receiver && frame.status === "locked" ? text() : null);
  const unlessZero = (value, text) => (value && !receiver ? text(value) : null);
  const samples = (number) => `${number.toLocaleString("en")} samples`;
  return {
    [quality]: value ?? "–",
    "With impulses": metrics.nmse_db > metrics.robust_nmse_db + 1 ? inDb(metrics.nmse_db) : null,
    EVM: inLock(() => `${digits(metrics.evm_percent ?? 0)}%`),
    Rate: frame.streaming ? withPrefix(frame.rate, "S/s") : "no stream",
    Inputs: frame.inputs > 1 ? frame.inputs : null,
    Delay: metrics.delay === null && !receiver ? "not found" : unlessZero(metrics.delay, samples),
    "Held back": unlessZero(metrics.held, samples),
    "Carrier offset":
      inLock(() => withPrefix(Math.round(10 * metrics.carrier_offset_hz) / 10, "Hz")) ??
      unlessZero(metrics.carrier_offset, (offset) => `${digits(offset)} cycles/sample`),
    "Clock offset":
      inLock(() => `${Math.round(metrics.clock_offset_ppm)} ppm`) ??
      unlessZero(metrics.clock_offset_ppm, (offset) => `${digits(offset)} ppm`),
    "Modulation index": inLock(() => metrics.modulation_index?.toFixed(2)),
    Blanked: count(metrics.blanked),
    Rejected: count(metrics.rejected),
    Invalid: count(metrics.invalid),
    Dropped: count(metrics.lost),
    Samples: withPrefix(frame.samples),
    Step: metrics.step_size ? digits(metrics.step_size, 2) : null,
  };
}

export class Monitor {
  // Another monitor, whose errors are drawn to the same scale.
  rival = null;

  // It fills `place`, and shows the session's state in `badge`. `shown` names some plots.
  constructor(place, badge, shown = Object.keys(TITLES)) {
    place.prepend(fromTemplate("monitor"));
    const part = (name) => place.querySelector(`.${name}`);
    this.parts = { place, badge, stale: part("stale"), diagnosis: part("diagnosis"), figures: part("figures") };
    this.plots = Object.fromEntries(shown.map((name) => [name, new Plot(part("plots"), TITLES[name])]));
  }

  // `onChange` gets each message, and nothing when the connection is lost.
  watch(id, onChange = () => {}) {
    const onMessage = (message) => {
      if (message.type === "frame") this.show(message);
      onChange(message);
    };
    const onLost = () => {
      this.markStale(true);
      onChange();
    };
    this.stop();
    this.stream = listen(sessionPath(id, "watch"), onMessage, { onLost, silentSeconds: SILENT_SECONDS });
  }

  markStale(isStale) {
    const age = this.heard ? `What you see is from ${this.heard.toLocaleTimeString()}. ` : "";
    this.parts.place.classList.toggle("is-stale", isStale);
    showText(this.parts.stale, isStale ? `The connection to this session is lost. ${age}Reconnecting…` : null);
    if (isStale) showState(this.parts.badge, "stale");
  }

  stop() {
    this.stream?.close();
    Object.assign(this, { history: [], blanked: Infinity, heard: null });
    this.markStale(false);
    showState(this.parts.badge, "");
    showFigures(this.parts.figures, {});
    showText(this.parts.diagnosis, null);
    for (const plot of Object.values(this.plots)) plot.show(null);
  }

  show(frame) {
    const now = performance.now() / 1000;
    const { error_db, width_db, rejected_db, metrics, receiver } = frame;
    if (frame.epoch !== this.epoch || frame.samples < this.samples) {
      this.history = [];
      this.plots.errors.show(null);
    }
    Object.assign(this, { epoch: frame.epoch, samples: frame.samples, heard: new Date() });
    this.markStale(false);
    // The plot holds still while nothing streams, so the last of a signal stays in view.
    if ("error_db" in frame) {
      this.history = this.history.filter((point) => point.at > now - pictures.HISTORY_SECONDS - 1);
      this.history.push({ at: now, error_db, width_db, rejected_db, blanked: metrics.blanked > this.blanked });
      this.plots.errors.show(pictures.errorsOverTime(this.history, now, this.rival?.history));
    }
    // A stream that was not watched, or was over at once, has left no history here.
    if (frame.last_errors && this.history.length < 3) this.plots.errors.show(pictures.lastErrors(frame.last_errors));
    this.blanked = metrics.blanked;
    showState(this.parts.badge, frame.status);
    showFigures(this.parts.figures, figuresOf(frame));
    // A filter that has diverged says why in its status.
    const diagnosis = frame.status.startsWith("diverged") ? frame.status : metrics.diagnosis;
    showText(this.parts.diagnosis, diagnosis && `Diagnosis: ${diagnosis}`);
    const view = (pairs, unit, reach) => ({
      ...pictures.constellation(pairs, receiver ? "unit power" : unit, receiver ? reach : null),
      whenEmpty: frame.before.length ? "No output yet" : undefined,
    });
    this.plots.before.show(view(frame.before, frame.inputs > 1 ? "units of x1" : "units of x", 2));
    this.plots.after.show(view(frame.after, "units of d", 1.6));
    this.plots.taps?.show(pictures.taps(frame.taps, frame.tap_unit, frame.delay));
    this.plots.response?.show(pictures.response(frame.response));
    this.plots.spectrum?.show(pictures.spectrum(frame.spectrum, "Power (dB)"));
  }
}
