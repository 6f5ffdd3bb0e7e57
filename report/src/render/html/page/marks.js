// What is drawn over the timeline: the card's capacity, steps, growth, failures and the peak.

const LABEL_GAP = 5;
// In pixels. Closer lines would hide the chart.
const CLOSEST_STEPS = 12;

class Marks {
  constructor(timeline, chart) {
    Object.assign(this, { timeline, chart, view: timeline.view, taken: [] });
    [this.width, this.height] = [chart.bbox.width / uPlot.pxRatio, chart.bbox.height / uPlot.pxRatio];
    chart.over.querySelector(".labels")?.remove();
    this.labels = chart.over.appendChild(el("div.labels", {}));
  }

  // The first to be labelled get the best places.
  draw() {
    const { ctx, bbox } = this.chart;
    ctx.save();
    ctx.setTransform(uPlot.pxRatio, 0, 0, uPlot.pxRatio, bbox.left, bbox.top);
    this.steps();
    this.peak();
    this.capacity();
    this.failures();
    ctx.beginPath();
    ctx.rect(0, 0, this.width, this.height);
    ctx.clip();
    this.growth();
    ctx.restore();
  }

  x(seconds) {
    return this.chart.valToPos(clamp(seconds, ...this.timeline.whole), "x");
  }

  y(bytes) {
    return this.chart.valToPos(bytes, "y");
  }

  isInView(seconds) {
    return this.x(seconds) > -0.5 && this.x(seconds) < this.width + 0.5;
  }

  line(from, to, colour, dashes = [], lineWidth = 1) {
    const ctx = Object.assign(this.chart.ctx, { strokeStyle: themeColour(colour), lineWidth });
    ctx.setLineDash(dashes);
    ctx.beginPath();
    ctx.moveTo(...from);
    ctx.lineTo(...to);
    ctx.stroke();
  }

  // Puts words as near to a point as they can be while inside the chart and clear of all other labels.
  label(words, colour, x, y) {
    const element = this.labels.appendChild(el("span", { style: `color: var(--${colour})` }, words));
    const [width, height] = [element.offsetWidth + 1, element.offsetHeight + 1];
    const sides = [x + LABEL_GAP, x - LABEL_GAP - width];
    if (x > this.width / 2) sides.reverse();
    for (const row of [-1, 0, -2, 1, -3, 2, -4, 3, -5, 4]) {
      const top = clamp(y + row * (height + 2), 0, this.height - height);
      if (sides.some((left) => this.put(element, clamp(left, 0, this.width - width), top, width, height))) return;
    }
    element.remove();
  }

  put(element, left, top, width, height) {
    const box = { left, top, right: left + width, bottom: top + height };
    const overlaps = (other) =>
      box.left < other.right && other.left < box.right && box.top < other.bottom && other.top < box.bottom;
    if (this.taken.some(overlaps)) return false;
    this.taken.push(box);
    Object.assign(element.style, { left: `${left}px`, top: `${top}px` });
    return true;
  }

  // A step's number stands above the chart: over its middle if both its ends are drawn, or else just before its end.
  steps() {
    let previous = { step: 0, x: -Infinity };
    for (const [step, at] of this.view.timeline.steps.filter(([, at]) => this.isInView(at))) {
      const x = this.x(at);
      if (x - previous.x < CLOSEST_STEPS) continue;
      const element = this.labels.appendChild(el("span.step", {}, `${previous.step ? "" : "step "}${count(step)}`));
      const width = element.offsetWidth + 2;
      const isWhole = previous.step > 0 && previous.step === step - 1;
      const left = Math.min(x - width, isWhole ? (previous.x + x - width) / 2 : Infinity);
      if (!this.put(element, left, -20, width, 18)) {
        element.remove();
        continue;
      }
      this.line([x, -6], [x, this.height], "faint", [1, 3]);
      previous = { step, x };
    }
  }

  peak() {
    const { main } = this.timeline;
    if (main?.peakAt == null || !this.isInView(main.peakAt) || !this.timeline.isShown(main)) return;
    const [x, y] = [this.x(main.peakAt), this.y(main.peak)];
    const ctx = Object.assign(this.chart.ctx, { fillStyle: themeColour("ink") });
    ctx.beginPath();
    ctx.arc(x, y, 3.5, 0, 2 * Math.PI);
    ctx.fill();
    this.taken.push({ left: x - 3, right: x + 3, top: y - 3, bottom: y + 3 });
    this.label(`peak ${main.peakText} at ${time(main.peakAt)}`, "ink", x, y);
  }

  capacity() {
    const { capacity } = this.timeline;
    if (!capacity) return;
    const y = this.y(capacity);
    if (y >= 0) this.line([0, y], [this.width, y], "faint", [6, 4]);
    this.label(`${y >= 0 ? "" : "↑ "}capacity ${size(capacity)}`, "faint", 0, Math.max(y, 0));
  }

  failures() {
    const failures = this.view.failures.filter(({ at }) => this.isInView(at));
    for (const { at, recovered } of failures) {
      this.line([this.x(at), 0], [this.x(at), this.height], recovered ? "caution" : "alarm", recovered ? [2, 4] : []);
    }
    const last = failures.findLast(({ recovered }) => !recovered);
    if (last) this.label("out of memory", "alarm", this.x(last.at), this.height);
  }

  // A slope of what the growing lines gained. They may have begun well after `since`, so it is drawn backward from
  // the layer's highest point once they had had time to gain it all.
  growth() {
    const { timeline } = this;
    const [first, last] = timeline.window();
    for (const { layer: name, since, duration, bytes, words } of this.view.timeline.growth) {
      const layer = timeline.layers.find((one) => one.name === name);
      if (!layer || !timeline.isShown(layer)) continue;
      const earliest = timeline.indexAt(since + duration);
      const top = Math.max(bytes, ...layer.values.slice(earliest));
      const to = timeline.times[Math.max(earliest, layer.values.indexOf(top, earliest)) + 1];
      const [from, base] = [Math.max(to - duration, timeline.whole[0]), top - bytes];
      if (!(from < to && from < last && to > first)) continue;
      const point = (at) => [this.x(at), this.y(base + (bytes * (at - from)) / (to - from))];
      const [start, end] = [Math.max(from, first), Math.min(to, last)];
      this.line(point(start), point(end), "card", [], 4);
      this.line(point(start), point(end), "alarm", [7, 4], 2);
      this.label(words, "alarm", ...point(start + (end - start) * 0.6));
    }
  }
}
