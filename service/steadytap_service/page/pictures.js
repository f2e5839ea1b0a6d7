// The server's views as pictures for a Plot.

export const HISTORY_SECONDS = 20;

// Whole tens of dB, so that an axis does not jump with every frame.
function decibelRange(values, deepest = 100) {
  const known = values.filter((value) => value != null);
  const top = Math.ceil((Math.max(...known, -400) + 1) / 10) * 10;
  return [Math.max(Math.min(Math.floor(Math.min(...known) / 10) * 10, top - 20), top - deepest), top];
}

const rounded = (value) => (value > 0 ? 2 ** (Math.ceil(2 * Math.log2(value)) / 2) : 1);

export function constellation(pairs, unit, fixedReach) {
  const sizes = pairs.map(([real, imag]) => Math.max(Math.abs(real), Math.abs(imag))).sort((a, b) => a - b);
  const reach = fixedReach ?? rounded(1.15 * sizes[Math.floor(sizes.length * 0.97)]);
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

export function errors(history, now) {
  const line = (name) => history.map((point) => [point.at - now, point[name]]);
  const rejected = history.flatMap((point) => (point.rejected_db ?? []).map((level) => [point.at - now, level]));
  const series = [
    { kind: "line", colour: "signal", label: "error", pairs: line("error_db") },
    { kind: "line", colour: "second", label: "width", pairs: line("width_db") },
    { kind: "crosses", colour: "alarm", label: "× rejected", pairs: rejected },
  ].filter(({ pairs }) => pairs.some(([, level]) => level != null));
  const levels = series.flatMap(({ pairs }) => pairs.map(([, level]) => level));
  const range = decibelRange(levels, 400);
  // A blanked impulse never became an error, so it has a time but no level.
  const blanked = history.filter((point) => point.blanked).map((point) => [point.at - now, null]);
  if (blanked.length) series.push({ kind: "marks", colour: "quiet", label: "| blanked", pairs: blanked });
  return { x: { label: "Time (s)", range: [-HISTORY_SECONDS, 0] }, y: { label: "Level (dB)", range }, series };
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

const BEFORE_AND_AFTER = [
  ["before", "signal"],
  ["after", "second"],
];

export function spectraBeforeAndAfter(spectra) {
  const series = BEFORE_AND_AFTER.map(([label, colour]) => ({ ...spectrum(spectra[label]).series[0], label, colour }));
  return { ...spectrum(spectra.after, "Power (dB)"), series };
}

export function transferBeforeAndAfter(views) {
  const sizes = (name) => views[name].map((sample) => Math.hypot(...sample));
  const axis = (label, values) => ({ label, range: [0, 1.05 * Math.max(...values)] });
  const inputs = sizes("input");
  return {
    x: axis("|x| (units of x)", inputs),
    y: axis("|d| (units of d)", [...sizes("before"), ...sizes("after")]),
    series: BEFORE_AND_AFTER.map(([label, colour]) => ({
      kind: "points",
      colour,
      label,
      pairs: sizes(label).map((size, index) => [inputs[index], size]),
    })),
  };
}
