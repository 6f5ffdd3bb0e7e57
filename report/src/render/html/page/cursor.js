// The interval of the timeline that is read out, and how a mouse, a finger or keys choose it and zoom.

// In pixels. A shorter drag is a click.
const SHORTEST_DRAG = 5;
// An arrow key moves by one interval, or by this part of the view if that is more.
const ARROW_PART = 0.01;

class Cursor {
  constructor(timeline) {
    this.timeline = timeline;
    const { main } = timeline;
    this.peakIndex = main?.peakAt == null ? null : timeline.indexAt(main.peakAt);
    // The peak's time is more exact than the intervals, so it can fall just beside the one that holds the peak.
    const holdsPeak = (index) => main.values[index] === main.peak;
    if (this.peakIndex != null) this.peakIndex += [0, -1, 1].find((by) => holdsPeak(this.peakIndex + by)) ?? 0;
    this.index = this.peakIndex ?? timeline.length - 1;

    this.line = el("div.cursor", {});
    this.selection = el("div.selection", { hidden: true });
    this.when = el("p.when", {});
    this.figures = new Map([...timeline.categories, ...timeline.layers].map((series) => [series, el("b", {})]));
    const keys = (all, kind) =>
      all.length &&
      el(
        `div.series.${kind}`,
        {},
        all.map((series) => this.key(series)),
      );
    this.readout = el("div.readout", {}, this.when, keys(timeline.categories, "areas"), keys(timeline.layers, "lines"));
    Object.assign(timeline.holder, {
      tabIndex: 0,
      role: "slider",
      ariaLabel: "Time",
      ariaValueMin: 0,
      ariaValueMax: timeline.length - 1,
      onkeydown: (event) => this.press(event),
    });
  }

  key(series) {
    const onclick = () => {
      this.timeline.toggle(series);
      button.ariaPressed = this.timeline.isShown(series);
    };
    const properties = { ariaPressed: this.timeline.isShown(series), title: "Show or hide", onclick };
    const button = el("button", properties, swatch(series.colour), `${series.name} `, this.figures.get(series));
    return button;
  }

  seconds() {
    const { times } = this.timeline;
    return (times[this.index] + times[this.index + 1]) / 2;
  }

  // After every drawing, since the chart may be a new one and its scale may have changed.
  attach(chart) {
    this.chart = chart;
    chart.over.append(this.selection, this.line);
    const left = (event) => clamp(event.clientX - chart.over.getBoundingClientRect().left, 0, chart.over.clientWidth);
    const dragged = (event) => [this.dragStart, left(event)].sort((a, b) => a - b);
    const endDrag = () => {
      this.dragStart = null;
      this.selection.hidden = true;
    };
    const point = (event) => this.moveTo(this.timeline.indexAt(chart.posToVal(left(event), "x")));
    Object.assign(chart.over, {
      // A finger slides the cursor, since it cannot hover.
      onpointerdown: (event) => {
        point(event);
        if (event.pointerType === "touch" || event.button !== 0) return;
        this.dragStart = left(event);
        chart.over.setPointerCapture(event.pointerId);
      },
      onpointermove: (event) => {
        point(event);
        if (this.dragStart == null) return;
        const [from, to] = dragged(event);
        Object.assign(this.selection, { hidden: false, style: `left: ${from}px; width: ${to - from}px` });
      },
      onpointerup: (event) => {
        if (this.dragStart == null) return;
        const [from, to] = dragged(event);
        endDrag();
        if (to - from >= SHORTEST_DRAG) this.timeline.zoomTo([from, to].map((x) => chart.posToVal(x, "x")));
      },
      onpointercancel: endDrag,
      ondblclick: () => this.timeline.zoomTo(null),
    });
    this.moveTo(this.indexInView());
  }

  // A cursor that a zoom has left outside the chart goes to the highest interval inside it.
  indexInView() {
    const { timeline } = this;
    const [from, to] = timeline.window();
    const isInView = (index) => timeline.times[index] < to && timeline.times[index + 1] > from;
    const kept = [this.index, this.peakIndex].find((index) => index != null && isInView(index));
    if (kept != null) return kept;
    const { values } = timeline.main ?? timeline.layers[0];
    const inView = [...timeline.times.keys()].filter(isInView);
    return inView.reduce((highest, index) => (values[index] > values[highest] ? index : highest));
  }

  press(event) {
    const { timeline } = this;
    const [from, to] = timeline.window();
    const stride = (part) => Math.max(1, Math.round(((to - from) * part) / timeline.view.timeline.interval));
    const go = (index) => {
      this.moveTo(index);
      const at = this.seconds();
      if (at < from || at > to) timeline.zoomTo([at - (to - from) / 2, at + (to - from) / 2]);
    };
    const action = {
      ArrowLeft: () => go(this.index - (event.shiftKey ? 1 : stride(ARROW_PART))),
      ArrowRight: () => go(this.index + (event.shiftKey ? 1 : stride(ARROW_PART))),
      PageUp: () => go(this.index - stride(0.1)),
      PageDown: () => go(this.index + stride(0.1)),
      Home: () => go(0),
      End: () => go(timeline.length - 1),
      p: () => go(this.peakIndex ?? this.index),
      "+": () => timeline.zoomBy(0.5),
      "=": () => timeline.zoomBy(0.5),
      "-": () => timeline.zoomBy(2),
      Escape: () => timeline.zoomTo(null),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  moveTo(index) {
    const { timeline } = this;
    this.index = clamp(index, 0, timeline.length - 1);
    const [from, to] = timeline.times.slice(this.index, this.index + 2);
    const edges = [from, to].map((at) => this.chart.valToPos(at, "x"));
    const [left, right] = edges.map((x) => clamp(x, 0, this.chart.bbox.width / uPlot.pxRatio));
    Object.assign(this.line, { hidden: left === right, style: `left: ${left}px; width: ${right - left}px` });

    const peak = this.index === this.peakIndex && ["the peak", timeline.main.peakMoment].filter((part) => part);
    const moment = peak ? peak.join(", ") : this.step(from, to);
    this.when.textContent = `${time(from)} to ${time(to)}${moment && ` · ${moment}`}`;
    for (const [series, figure] of this.figures) {
      const bytes = series.values[this.index];
      const isSampled = bytes != null && (series.samples == null || series.samples[this.index] != null);
      const instead = bytes == null ? "no sample" : `${size(bytes)} (older sample)`;
      Object.assign(figure, { textContent: isSampled ? size(bytes) : instead, className: isSampled ? "" : "stale" });
    }
    const figures = timeline.layers.map((layer) => `${layer.name} ${this.figures.get(layer).textContent}`);
    timeline.holder.ariaValueNow = this.index;
    timeline.holder.ariaValueText = [this.when.textContent, ...figures].join(", ");
  }

  // Only some steps' ends are kept, so an interval may be known only to lie within several.
  step(from, to) {
    const { steps } = this.timeline.view.timeline;
    if (!steps.length) return "";
    const before = steps.findLast(([, at]) => at <= from)?.[0] ?? 0;
    const last = steps.find(([, at]) => at >= to)?.[0];
    if (before === steps.at(-1)[0]) return `after step ${count(before)}`;
    if (last == null) return `from step ${count(before + 1)} on`;
    if (last === before + 1) return before ? `step ${count(last)}` : "up to step 1";
    return `within steps ${count(before + 1)} to ${count(last)}`;
  }
}
