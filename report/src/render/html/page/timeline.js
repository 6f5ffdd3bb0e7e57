// The chart of every layer over time, with the card's capacity, the peak and the failures marked.

const TIME_STEPS = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30].concat(
  [1, 2, 5, 10, 15, 30, 60, 120, 240, 360, 720, 1440, 2880, 10080].map((minutes) => minutes * 60),
);
const SIZE_STEPS = Array.from({ length: 65 }, (_, power) => 2 ** power);

class Timeline {
  constructor(view, capacity) {
    Object.assign(this, { view, capacity });
    const values = new Map(view.timeline.series);
    this.layers = view.layers.filter((layer) => values.get(layer.name)?.length).reverse();
    const length = Math.max(0, ...this.layers.map((layer) => values.get(layer.name).length));
    const { start, interval } = view.timeline;
    // One point more than there are intervals gives the last its width.
    const times = Array.from({ length: length + 1 }, (_, index) => start + index * interval);
    const series = this.layers.map(({ name }) =>
      times.map((_, index) => values.get(name)[Math.min(index, length - 1)] ?? null),
    );
    this.data = [times, ...series];
    this.highest = Math.max(1, ...this.layers.map((layer) => layer.peak));
    this.wholeCard = capacity != null && (this.highest > capacity / 4 || view.failures.length > 0);
    this.holder = el("div.chart", {});
    const scale =
      capacity &&
      checkbox("Scale to the card", this.wholeCard, (checked) => {
        this.wholeCard = checked;
        this.draw();
      });
    const hint = el("span.hint", {}, "Drag to zoom, double-click to go back");
    const sane = length > 0 && interval > 0 && start + interval > start && Math.abs(times[length]) < 1e8;
    this.element = sane && card("timeline", "Timeline", [hint, scale], this.holder);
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
    const top = Math.max(this.highest, this.wholeCard ? this.capacity : 0) * 1.12;
    const options = {
      width: this.holder.clientWidth,
      height: 260,
      padding: [8, 16, 0, 0],
      cursor: { y: false },
      scales: { x: { time: false }, y: { range: () => [0, top] } },
      axes: [
        { ...axis, size: 28, space: 90, incrs: TIME_STEPS, values: (_, ticks) => ticks.map(time) },
        { ...axis, size: 70, space: 36, incrs: SIZE_STEPS, values: (_, ticks) => ticks.map(size) },
      ],
      series: [{ label: "time", value: (_, at) => (at == null ? "–" : time(at)) }, ...this.layers.map(Timeline.series)],
      hooks: { draw: [(chart) => this.mark(chart)] },
    };
    this.chart = new uPlot(options, this.data, this.holder);
  }

  static series(layer) {
    const colour = themeColour(layer.colour);
    return {
      label: layer.name,
      stroke: colour,
      fill: colour.replace("rgb(", "rgba(").replace(")", ", 0.13)"),
      width: 1.5,
      spanGaps: true,
      points: { show: false },
      paths: uPlot.paths.stepped({ align: 1 }),
      value: (_, bytes) => size(bytes),
    };
  }

  mark(chart) {
    const { ctx, bbox } = chart;
    const scale = uPlot.pxRatio;
    const x = (at) => chart.valToPos(at, "x", true);
    const y = (bytes) => chart.valToPos(bytes, "y", true);
    const onChart = (at) => Math.min(Math.max(at, this.data[0][0]), this.data[0].at(-1));
    const visible = (at) => onChart(at) >= chart.scales.x.min && onChart(at) <= chart.scales.x.max;
    const ink = (name) => (ctx.strokeStyle = ctx.fillStyle = themeColour(name));
    const line = (from, to, dashes) => {
      ctx.setLineDash(dashes.map((length) => length * scale));
      ctx.beginPath();
      ctx.moveTo(...from);
      ctx.lineTo(...to);
      ctx.stroke();
    };
    const halo = themeColour("card");
    const words = (text, left, bottom) => {
      ctx.save();
      ctx.textAlign = left > bbox.left + bbox.width / 2 ? "right" : "left";
      left += (ctx.textAlign === "right" ? -6 : 6) * scale;
      Object.assign(ctx, { strokeStyle: halo, lineWidth: 4 * scale, lineJoin: "round" }).setLineDash([]);
      ctx.strokeText(text, left, bottom);
      ctx.fillText(text, left, bottom);
      ctx.restore();
    };
    ctx.save();
    Object.assign(ctx, {
      font: `600 ${12 * scale}px ${getComputedStyle(document.body).fontFamily}`,
      textBaseline: "bottom",
    });
    ctx.lineWidth = scale;

    if (this.capacity) {
      ink("faint");
      const level = y(this.capacity);
      const inView = level >= bbox.top + 14 * scale;
      if (inView) line([bbox.left, level], [bbox.left + bbox.width, level], [6, 4]);
      words(
        `${inView ? "" : "↑ "}capacity ${size(this.capacity)}`,
        bbox.left,
        inView ? level - 2 * scale : bbox.top + 14 * scale,
      );
    }
    const failures = this.view.failures.filter(({ at }) => visible(at));
    for (const { at, recovered } of failures) {
      ink(recovered ? "caution" : "alarm");
      line([x(onChart(at)), bbox.top], [x(onChart(at)), bbox.top + bbox.height], recovered ? [2, 4] : []);
    }
    const fatal = failures.findLast(({ recovered }) => !recovered);
    if (fatal) {
      ink("alarm");
      words("out of memory", x(onChart(fatal.at)), bbox.top + bbox.height - 4 * scale);
    }
    const main = this.layers.find((layer) => layer.name === this.view.main);
    if (main?.peakAt != null && visible(main.peakAt)) {
      ink(main.colour);
      ctx.beginPath();
      ctx.arc(x(onChart(main.peakAt)), y(main.peak), 4 * scale, 0, 2 * Math.PI);
      ctx.fill();
      words(`peak ${size(main.peak)}`, x(onChart(main.peakAt)), y(main.peak) - 4 * scale);
    }
    ctx.restore();
  }
}
