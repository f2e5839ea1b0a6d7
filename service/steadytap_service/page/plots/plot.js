// One canvas with labelled axes. A series is points, a line, stems, crosses or marks on the floor, as [x, y] pairs.

import { digits, element, withPrefix } from "../dom.js";

const MARGIN = { left: 54, right: 12, top: 20, bottom: 36 };
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

function ticks(range, most, whole) {
  const [low, high] = range.toSorted((a, b) => a - b);
  const rough = (high - low) / most;
  const decade = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max([1, 2, 5, 10].find((size) => size * decade >= rough) * decade, whole ? 1 : 0);
  const first = Math.ceil(low / step - 1e-9);
  return Array.from({ length: Math.floor(high / step + 1e-9) - first + 1 }, (_, index) => (first + index) * step);
}

function tickText(value) {
  if (Math.abs(value) >= 1e15 || (value && Math.abs(value) < 1e-3)) return Number(digits(value)).toExponential();
  // Delays far from zero differ only in their last digits.
  return Math.abs(value) >= 1000 && Number(digits(value)) === value ? withPrefix(value) : digits(value, 8);
}

const PAINTERS = {
  points(pen, pairs) {
    pen.globalAlpha = 0.7;
    for (const [x, y] of pairs) pen.fillRect(x - 1.25, y - 1.25, 2.5, 2.5);
  },
  line(pen, pairs) {
    const isKnown = (index) => Number.isFinite(pairs[index]?.[1]);
    pairs.forEach(([x, y], index) => {
      if (isKnown(index - 1)) pen.lineTo(x, y);
      else if (isKnown(index + 1)) pen.moveTo(x, y);
      // A point without neighbours would not show, and a short stream has no other.
      else pen.fillRect(x - 3, y - 3, 6, 6);
    });
  },
  stems(pen, pairs, floor) {
    for (const [x, y] of pairs) {
      pen.moveTo(x, floor);
      pen.lineTo(x, y);
      pen.fillRect(x - 2, y - 2, 4, 4);
    }
  },
  marks(pen, pairs, floor) {
    for (const [x] of pairs) pen.fillRect(x - 0.5, floor - 7, 1, 7);
  },
  crosses(pen, pairs) {
    for (const [x, y] of pairs) {
      for (const slope of [-2.5, 2.5]) {
        pen.moveTo(x - 2.5, y - slope);
        pen.lineTo(x + 2.5, y + slope);
      }
    }
  },
};

// The colours depend on the scheme. One listener serves all plots, and holds on to none that has been removed.
const plots = new WeakMap();
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  for (const canvas of document.querySelectorAll("canvas")) plots.get(canvas).paint();
});

export class Plot {
  constructor(parent, title) {
    this.canvas = element("canvas", { role: "img", "aria-label": title });
    parent.append(element("figure", {}, element("figcaption", {}, title), this.canvas));
    new ResizeObserver(() => this.paint()).observe(this.canvas);
    plots.set(this.canvas, this);
  }

  // { x: {label, range, whole}, y: {label, range}, square, whenEmpty, series: [{kind, colour, label, pairs}] }
  // A `backdrop` is a function that paints under the series.
  show(picture) {
    this.picture = picture;
    this.paint();
  }

  paint() {
    const { canvas, picture } = this;
    const [width, height] = [canvas.clientWidth, canvas.clientHeight];
    if (!width) return;
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, {
      font: "11px system-ui, sans-serif",
      fillStyle: colour("quiet"),
      textAlign: "center",
      textBaseline: "middle",
    });
    if (!picture?.backdrop && !picture?.series.some((series) => series.pairs.length)) {
      pen.fillText(picture?.whenEmpty ?? "Waiting for samples", width / 2, height / 2);
      return;
    }
    const box = {
      left: MARGIN.left,
      top: MARGIN.top,
      width: width - MARGIN.left - MARGIN.right,
      height: height - MARGIN.top - MARGIN.bottom,
    };
    if (picture.square) {
      const side = Math.min(box.width, box.height + 14);
      Object.assign(box, {
        left: box.left + Math.max((box.width - side) / 2 - 16, 0),
        top: box.top - 14,
        width: side,
        height: side,
      });
    }
    const share = (value, [low, high]) => ((value ?? NaN) - low) / (high - low);
    const across = (x) => box.left + share(x, picture.x.range) * box.width;
    const up = (y) => box.top + (1 - share(y, picture.y.range)) * box.height;
    this.paintAxes(pen, box, across, up);
    pen.beginPath();
    pen.rect(box.left, box.top, box.width, box.height);
    pen.clip();
    picture.backdrop?.(pen, across, up);
    for (const series of picture.series) {
      Object.assign(pen, {
        fillStyle: colour(series.colour),
        strokeStyle: colour(series.colour),
        lineWidth: 1.4,
        globalAlpha: 1,
      });
      pen.beginPath();
      PAINTERS[series.kind](
        pen,
        series.pairs.map(([x, y]) => [across(x), up(y)]),
        box.top + box.height,
      );
      pen.stroke();
    }
  }

  paintAxes(pen, box, across, up) {
    const { x, y, series } = this.picture;
    const [bottom, right] = [box.top + box.height, box.left + box.width];
    pen.strokeStyle = colour("line");
    for (const value of ticks(x.range, Math.max(box.width / 55, 4), x.whole)) {
      pen.moveTo(across(value), box.top);
      pen.lineTo(across(value), bottom);
      pen.fillText(tickText(value), across(value), bottom + 10);
    }
    pen.fillText(x.label, box.left + box.width / 2, bottom + 27);
    pen.save();
    pen.rotate(-Math.PI / 2);
    pen.fillText(y.label, -box.top - box.height / 2, box.left - 46);
    pen.restore();
    pen.textAlign = "right";
    for (const value of ticks(y.range, 5)) {
      pen.moveTo(box.left, up(value));
      pen.lineTo(right, up(value));
      pen.fillText(tickText(value), box.left - 5, up(value));
    }
    pen.rect(box.left, box.top, box.width, box.height);
    pen.stroke();
    let edge = right;
    for (const { label, colour: name } of series.filter((one) => one.label).reverse()) {
      pen.fillStyle = colour(name);
      pen.fillText(label, edge, 9);
      edge -= pen.measureText(label).width + 10;
    }
  }
}
