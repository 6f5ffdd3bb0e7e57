// The chart over time: categories as a stack, and every layer as a line.

const TIME_STEPS = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30].concat(
  [1, 2, 5, 10, 15, 30, 60, 120, 240, 360, 720, 1440, 2880, 10080].map((minutes) => minutes * 60),
);
const SIZE_STEPS = Array.from({ length: 65 }, (_, power) => 2 ** power);
const FEWEST_INTERVALS_IN_VIEW = 4;
const STEPS_MARGIN_PART = 0.04;

class Timeline {
  // `choices` outlives this chart, so that a zoom holds for every rank that it fits.
  constructor(view, capacity, choices) {
    Object.assign(this, { view, capacity, choices });
    const { start, interval, series, categories } = view.timeline;
    const values = new Map(series);
    const drawn = view.layers.filter((layer) => values.get(layer.name)?.length);
    const counted = (index) => Math.max(...["driver", view.main].map((name) => values.get(name)?.[index] ?? 0));
    this.layers = drawn.map((layer) => {
      const samples = values.get(layer.name);
      return { ...layer, samples, values: layer.name === "nvml" ? carriedForward(samples, counted) : samples };
    });
    this.categories = categories.filter((category) => category.values.some((bytes) => bytes > 0));
    this.length = Math.max(0, ...this.layers.map((layer) => layer.values.length));
    // One point more than there are intervals gives the last its width.
    this.times = Array.from({ length: this.length + 1 }, (_, index) => start + index * interval);
    this.whole = [start, this.times.at(-1)];
    if (!(this.length > 0 && interval > 0 && start + interval > start && Math.abs(this.whole[1]) < 1e8)) return;

    this.main = this.layers.find((layer) => layer.name === view.main);
    this.holder = el("div.chart", {});
    this.cursor = new Cursor(this);
    this.element = card("timeline", "Timeline", this.controls(), this.holder, this.cursor.readout);
  }

  controls() {
    const button = (words, ariaLabel, onclick) => el("button", { ariaLabel, onclick }, words);
    const scale = (checked) => {
      this.choices.wholeCard = checked;
      this.draw();
    };
    this.cardScale = checkbox("Scale to the card", false, scale);
    return [
      el("span.hint.for-mouse", {}, "Drag to zoom, or use the arrow keys, + and −"),
      this.capacity && this.cardScale,
      el(
        "div.chooser",
        {},
        button("+", "Zoom in", () => this.zoomBy(0.5)),
        button("−", "Zoom out", () => this.zoomBy(2)),
        this.view.timeline.steps.length && button("Steps", null, () => this.zoomTo("steps")),
        button("Whole run", null, () => this.zoomTo(null)),
      ),
    ];
  }

  indexAt(seconds) {
    return clamp(Math.floor((seconds - this.whole[0]) / this.view.timeline.interval), 0, this.length - 1);
  }

  // The times at the chart's two edges. Each rank has its steps at times of its own.
  window() {
    const chosen = this.choices.window === "steps" ? this.stepsWindow() : this.choices.window;
    const [from, to] = (chosen ?? this.whole).map((seconds) => clamp(seconds, ...this.whole));
    return to - from >= this.view.timeline.interval ? [from, to] : this.whole;
  }

  // To a pair of times, to "steps", or with null to the whole run.
  zoomTo(window) {
    if (Array.isArray(window)) {
      const [first, last] = this.whole;
      const shortest = FEWEST_INTERVALS_IN_VIEW * this.view.timeline.interval;
      const length = Math.max(window[1] - window[0], shortest);
      const from = clamp((window[0] + window[1] - length) / 2, first, last - length);
      window = length < last - first ? [from, from + length] : null;
    }
    this.choices.window = window;
    const [min, max] = this.window();
    this.chart.batch(() => this.chart.setScale("x", { min, max }));
  }

  // Starting up and ending can take most of a short run. The first step's start is not recorded, and that step is often
  // much the longest, so it is taken to begin with the first activation, or failing that with the first allocation.
  stepsWindow() {
    const { steps, interval } = this.view.timeline;
    if (!steps.length) return null;
    const [firstEnd, lastEnd] = [steps[0][1], steps.at(-1)[1]];
    const firstUse = (series) => this.times[series?.values.findIndex((bytes) => bytes > 0)];
    const starts = [this.categories.find(({ name }) => name === "activations"), this.main].map(firstUse);
    const start = starts.find((seconds) => seconds < firstEnd) ?? this.whole[0];
    const margin = Math.max(2 * interval, (lastEnd - start) * STEPS_MARGIN_PART);
    return [start - margin, lastEnd + margin];
  }

  // Around the cursor.
  zoomBy(factor) {
    const [from, to] = this.window();
    const [middle, half] = [clamp(this.cursor.seconds(), from, to), ((to - from) * factor) / 2];
    this.zoomTo([middle - half, middle + half]);
  }

  isShown(series) {
    return !this.choices.hidden.has(series.name);
  }

  toggle(series) {
    if (!this.choices.hidden.delete(series.name)) this.choices.hidden.add(series.name);
    this.draw();
  }

  // Each is [options, values], back to front: a category is filled down to zero, and then covered by those beneath it.
  series() {
    const paths = uPlot.paths.stepped({ align: 1 });
    const padded = (values) => this.times.map((_, index) => values[Math.min(index, this.length - 1)] ?? null);
    const stack = [];
    for (const { colour, values } of this.categories.filter((one) => this.isShown(one))) {
      const tops = padded(values).map((bytes, index) => bytes + (stack[0]?.[1][index] ?? 0));
      stack.unshift([{ fill: themeColour(colour), width: 0 }, tops]);
    }
    const lines = this.layers.filter((layer) => this.isShown(layer)).reverse();
    const line = (layer) => {
      const stroke = themeColour(layer.colour);
      const fill = stack.length ? undefined : stroke.replace("rgb(", "rgba(").replace(")", ", 0.13)");
      return [{ stroke, fill, width: stack.length && layer === this.main ? 0.75 : 1.5 }, padded(layer.values)];
    };
    return [...stack, ...lines.map(line)].map(([own, values]) => [{ ...own, paths, points: { show: false } }, values]);
  }

  // The most bytes that the chart must have room for.
  highest(series) {
    const peaks = this.layers.filter((layer) => this.isShown(layer)).map((layer) => layer.peak);
    const highest = Math.max(1, ...peaks, ...series.map(([, values]) => Math.max(...values)));
    // Something is hidden to see the rest better, so the card then sets the scale only if the reader asks.
    const hidesNothing = [...this.layers, ...this.categories].every((one) => this.isShown(one));
    const isCardNear = highest > this.capacity / 4 || this.view.failures.length > 0;
    const wholeCard = this.choices.wholeCard ?? (hidesNothing && isCardNear);
    this.cardScale.control.checked = wholeCard;
    return Math.max(highest, wholeCard ? (this.capacity ?? 0) : 0);
  }

  draw() {
    if (!this.element) return;
    this.chart?.destroy();
    const axis = {
      stroke: themeColour("faint"),
      font: `12px ${getComputedStyle(document.body).fontFamily}`,
      grid: { stroke: themeColour("line"), width: 1 },
      ticks: { show: false },
    };
    const [series, [min, max]] = [this.series(), this.window()];
    const top = this.highest(series) * 1.12;
    const options = {
      width: this.holder.clientWidth,
      height: 300,
      padding: [this.view.timeline.steps.length ? 22 : 8, 24, 0, 0],
      cursor: { show: false },
      legend: { show: false },
      scales: { x: { time: false, min, max }, y: { range: () => [0, top] } },
      axes: [
        { ...axis, size: 28, space: 90, incrs: TIME_STEPS, values: (_, ticks) => ticks.map(time) },
        { ...axis, size: 66, space: 36, incrs: SIZE_STEPS, values: (_, ticks) => ticks.map(size) },
      ],
      series: [{}, ...series.map(([own]) => own)],
      hooks: { draw: [(chart) => new Marks(this, chart).draw(), (chart) => this.cursor.attach(chart)] },
    };
    this.chart = new uPlot(options, [this.times, ...series.map(([, values]) => values)], this.holder);
    // uPlot would put the drawing off until after Firefox has copied the page for printing.
    this.chart.batch(() => {});
  }

  resize() {
    this.chart?.setSize({ width: this.holder.clientWidth, height: this.chart.height });
  }
}

// Between two samples the earlier one stands, until the bytes that were counted exactly show that it is out of date.
function carriedForward(samples, countedAt) {
  const last = samples.findLastIndex((bytes) => bytes != null);
  let latest = null;
  return samples.map((bytes, index) => {
    latest = bytes ?? latest;
    if (index > last || latest < countedAt(index)) latest = null;
    return latest;
  });
}
