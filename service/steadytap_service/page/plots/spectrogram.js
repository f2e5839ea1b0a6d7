// A survey's spectrogram, with its signals marked, and the spectrum over all its time.

import { element } from "../dom.js";
import { decibelRange, quantile } from "./pictures.js";

// The colours span at most this, so that an audio file's empty stopband does not take them all.
const MOST_DB = 60;
// And at least this, so that noise alone looks flat.
const LEAST_DB = 15;
// From the weakest to the strongest. They grow steadily lighter, and serve in both colour schemes.
const COLOURS = [
  [14, 18, 48],
  [36, 80, 150],
  [30, 160, 150],
  [170, 210, 80],
  [255, 250, 190],
];

function colourOf(share) {
  const place = Math.min(Math.max(share, 0), 1) * (COLOURS.length - 1);
  const below = Math.min(Math.floor(place), COLOURS.length - 2);
  return COLOURS[below].map((part, index) => part + (COLOURS[below + 1][index] - part) * (place - below));
}

function imageOf(db, [weakest, strongest]) {
  const image = element("canvas", { width: db[0].length, height: db.length });
  const pixels = db.flat().flatMap((level) => [...colourOf((level - weakest) / (strongest - weakest)), 255]);
  image.getContext("2d").putImageData(new ImageData(new Uint8ClampedArray(pixels), image.width), 0, 0);
  return image;
}

function mark(pen, across, up, { frequency_offset, bandwidth, drift, times }, number) {
  const reach = (bandwidth + Math.abs(drift)) / 2;
  const [left, right] = [across(frequency_offset - reach) - 2, across(frequency_offset + reach) + 2];
  Object.assign(pen, { strokeStyle: "#ff5a5a", fillStyle: "#c62828", lineWidth: 1.4, textAlign: "center" });
  for (const [start, stop] of times) pen.strokeRect(left, up(start), right - left, up(stop) - up(start));
  const [middle, top] = [across(frequency_offset), Math.max(up(times[0][0]) - 16, up(0))];
  pen.fillRect(middle - 10, top, 20, 16);
  pen.fillStyle = "#fff";
  pen.fillText(number, middle, top + 9);
}

const frequencyAxis = ({ spectrogram: { low, high }, sample_rate }) => ({
  label: `Frequency (${sample_rate ? "Hz" : "cycles/sample"})`,
  range: [low, high],
});

export function spectrogram(survey) {
  const { low, high, times, duration, db } = survey.spectrogram;
  const levels = db.flat();
  const peak = levels.reduce((a, b) => Math.max(a, b));
  const weakest = Math.max(quantile(levels, 0.2), peak - MOST_DB);
  const strongest = Math.max(peak, weakest + LEAST_DB);
  const image = imageOf(db, [weakest, strongest]);
  const label = `dark ${weakest.toFixed(0)} dB, light ${strongest.toFixed(0)} dB`;
  return {
    x: frequencyAxis(survey),
    y: { label: `Time (${survey.sample_rate ? "s" : "samples"})`, range: [duration, 0] },
    series: [{ kind: "line", colour: "quiet", label, pairs: [] }],
    backdrop(pen, across, up) {
      // A long recording is surveyed in pieces, so the rows are not evenly spaced.
      times.forEach((time, row) => {
        const [top, bottom] = [Math.floor(up(time)), Math.ceil(up(times[row + 1] ?? duration))];
        pen.drawImage(image, 0, row, image.width, 1, across(low), top, across(high) - across(low), bottom - top);
      });
      survey.signals.forEach((signal, index) => mark(pen, across, up, signal, index + 1));
    },
  };
}

export function meanAndPeak(survey) {
  const { low, high, db } = survey.spectrogram;
  const columns = db[0].map((_, column) => db.map((row) => row[column]));
  const peak = columns.map((levels) => Math.max(...levels));
  const power = (levels) => levels.reduce((sum, level) => sum + 10 ** (level / 10), 0) / levels.length;
  const mean = columns.map((levels) => 10 * Math.log10(power(levels)));
  const step = (high - low) / columns.length;
  const line = (levels) => levels.map((level, column) => [low + (column + 0.5) * step, level]);
  return {
    x: frequencyAxis(survey),
    y: { label: "Power (dB)", range: decibelRange([...mean, ...peak], 80) },
    series: [
      { kind: "line", colour: "second", label: "peak", pairs: line(peak) },
      { kind: "line", colour: "signal", label: "mean", pairs: line(mean) },
    ],
  };
}
