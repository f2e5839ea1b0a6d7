// The server's views as pictures for a Plot.

export const HISTORY_SECONDS = 20;

// Whole tens of dB, so that an axis does not jump with every frame.
export function decibelRange(values, deepest = 100) {
  const known = values.filter((value) => value != null);
  const top = Math.ceil((Math.max(...known, -400) + 1) / 10) * 10;
  return [Math.max(Math.min(Math.floor(Math.min(...known) / 10) * 10, top - 20), top - deepest), top];
}

const rounded = (value) => (value > 0 ? 2 ** (Math.ceil(2 * Math.log2(value)) / 2) : 1);

export const quantile = (values, share) => values.toSorted((a, b) => a - b)[Math.floor(values.length * share)];

export function constellation(pairs, unit, fixedReach) {
  const sizes = pairs.map(([real, imag]) => Math.max(Math.abs(real), Math.abs(imag)));
  const reach = fixedReach ?? rounded(1.15 * quantile(sizes, 0.97));
  const axis = (name) => ({ label: `${name} (${unit})`, range: [-reach, reach] });
  return { x: axis("I"), y: axis("Q"), square: true, series: [{ kind: "points", colour: "signal", pairs }] };
}

export function taps(magnitudes, unit, first = 0) {
  return {
    x: { label: `Delay (${unit})`, range: [first - 1, first + magnitudes.length], whole: true },
    y: { label: "Magnitude (linear gain)", range: [0, rounded(1.05 * Math.max(...magnitudes))] },
    series: [{ kind: "stems", colour: "signal", pairs: magnitudes.map((size, index) => [first + index, size]) }],
  };
}

export function spectrum({ span, unit, db }, label) {
  const pairs = db.some((level) => level > -400)
    ? db.map((level, index) => [(index / db.length - 0.5) * span, level])
    : [];
  return {
    x: { label: `Frequency (${unit})`, range: [-span / 2, span / 2] },
    y: { label, range: decibelRange(db, 80) },
    series: [{ kind: "line", colour: "signal", pairs }],
  };
}

export function response(view) {
  return { ...spectrum(view, "Gain (dB)"), whenEmpty: "The taps are all zero" };
}

// The axis also covers the levels of `beside`, so that two plots can be compared by eye.
function errors(history, x, now = 0, beside = []) {
  const line = (name) => history.map((point) => [point.at - now, point[name]]);
  const rejected = history.flatMap((point) => (point.rejected_db ?? []).map((level) => [point.at - now, level]));
  const series = [
    { kind: "line", colour: "signal", label: "error", pairs: line("error_db") },
    { kind: "line", colour: "second", label: "width", pairs: line("width_db") },
    { kind: "crosses", colour: "alarm", label: "× rejected", pairs: rejected },
  ].filter(({ pairs }) => pairs.some(([, level]) => level != null));
  const levels = [...history, ...beside].flatMap((point) => [point.error_db, point.width_db, point.rejected_db].flat());
  const range = decibelRange(levels, 400);
  // A blanked impulse never became an error, so it has a time but no level.
  const blanked = history.filter((point) => point.blanked).map((point) => [point.at - now, null]);
  if (blanked.length) series.push({ kind: "marks", colour: "quiet", label: "| blanked", pairs: blanked });
  return { x, y: { label: "Level (dB)", range }, series, whenEmpty: "No error was measured" };
}

export function errorsOverTime(history, now, beside) {
  return errors(history, { label: "Time (s)", range: [-HISTORY_SECONDS, 0] }, now, beside);
}

export function lastErrors(points) {
  return errors(points, { label: "Outputs before the stream's end", range: [points[0]?.at || -1, 0], whole: true });
}

export function errorsAlong(points) {
  const range = [points[0]?.at, points.at(-1)?.at + 1];
  return errors(points, { label: "Sample", range, whole: true });
}

export function candidates(tried) {
  const sizes = tried.map(({ weights }) => weights);
  return {
    x: { label: "Model size (weights)", range: [0, 1.05 * Math.max(...sizes)], whole: true },
    y: {
      label: "Held-out NMSE (dB)",
      range: decibelRange(
        tried.map((one) => one.nmse_db),
        160,
      ),
    },
    series: [{ kind: "crosses", colour: "signal", pairs: tried.map((one) => [one.weights, one.nmse_db]) }],
  };
}

// Two things in one plot, each under its name.
function compared(kind, pairsByLabel) {
  const colours = ["signal", "second"];
  return Object.entries(pairsByLabel).map(([label, pairs], index) => ({ kind, label, pairs, colour: colours[index] }));
}

const mapValues = (object, change) => Object.fromEntries(Object.entries(object).map(([key, it]) => [key, change(it)]));

export function spectra(views) {
  const { x, y } = spectrum(Object.values(views)[0], "Power (dB)");
  const levels = Object.values(views).flatMap(({ db }) => db);
  const lines = mapValues(views, (view) => spectrum(view).series[0].pairs);
  return { x, y: { ...y, range: decibelRange(levels, 120) }, series: compared("line", lines) };
}

const size = (sample) => Math.hypot(...sample);
const timesConjugate = ([a, b], [c, d]) => [a * c + b * d, b * c - a * d];

function againstInput(inputs, y, valuesByLabel) {
  const sizes = inputs.map(size);
  const points = mapValues(valuesByLabel, (values) => values.map((value, index) => [sizes[index], value]));
  const x = { label: "|x| (units of x)", range: [0, 1.05 * Math.max(...sizes) || 1] };
  return { x, y, series: compared("points", points) };
}

export function amAm(inputs, outputs) {
  const sizes = mapValues(outputs, (samples) => samples.map(size));
  const range = [0, 1.05 * Math.max(...Object.values(sizes).flat()) || 1];
  return againstInput(inputs, { label: "|d| (units of d)", range }, sizes);
}

// Each output's phase is counted from its mean.
export function amPm(inputs, outputs) {
  const shifts = mapValues(outputs, (samples) => {
    const gains = samples.map((sample, index) => timesConjugate(sample, inputs[index]));
    const mean = gains.reduce(([a, b], [c, d]) => [a + c, b + d], [0, 0]);
    return gains.map((gain) => timesConjugate(gain, mean)).map(([re, im]) => (Math.atan2(im, re) * 180) / Math.PI);
  });
  const typical = Object.values(shifts).map((degrees) => quantile(degrees.map(Math.abs), 0.95) ?? 0);
  const reach = Math.min(Math.max(1, 2 * Math.max(...typical)), 180);
  return againstInput(inputs, { label: "Phase shift (degrees)", range: [-reach, reach] }, shifts);
}
