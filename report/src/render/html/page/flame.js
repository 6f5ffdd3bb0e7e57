// The flame graph of what each call stack or module held, outermost on top, and the table of the same.

const ROW_HEIGHT = 22;
// As parts of the graph's width. Zooming in shows what is narrower, and lets Tab reach it.
const NARROWEST = 0.002;
const NARROWEST_FOR_TAB = 0.02;
const MOST_ROWS = 100;

class Flame {
  // `choices` outlives this graph, so that they hold for every rank.
  constructor(view, frames, choices) {
    Object.assign(this, { view, frames, choices });
    this.layers = view.layers.filter((layer) => layer.flame.nodes.length > 4);
    if (!this.layers.length) return;
    // For each tree, the node that is zoomed into.
    this.zooms = new Map();
    this.tally = el("b", { id: "found", role: "status" });
    this.graph = el("div.flame", { onmouseleave: () => this.describe() });
    this.scroller = el("div.scroll.tall", {}, this.graph);
    this.status = el("p.status", {});
    this.sites = el("div", { id: "sites" });
    this.scope = el("span", { id: "scope" });
    const caption = el("p.caption", {}, this.tally, this.scope);
    this.element = card("flame", "Who held it", this.controls(), this.scroller, this.status, caption, this.sites);
    this.build();
  }

  get layer() {
    const named = (name) => this.layers.find((layer) => layer.name === name);
    return named(this.choices.layer) ?? named(this.view.main) ?? this.layers[0];
  }

  get isByModule() {
    return this.choices.by === "module" && this.layer.modules != null;
  }

  get moment() {
    return this.isByModule ? "peak" : this.choices.moment;
  }

  // The box that is zoomed into.
  get focus() {
    return this.tree.boxes[this.zooms.get(this.source) ?? 0];
  }

  get search() {
    return this.choices.search.trim();
  }

  controls() {
    const { choices } = this;
    const set = (key) => (value) => {
      choices[key] = value;
      this.build();
      if (this.search) this.revealMatch();
    };
    const names = this.layers.map(({ name }) => [name, name]);
    const groupings = ["line", "module"].map((by) => [by, `By ${by}`]);
    const moments = Object.entries({ peak: "At the peak", live: this.view.running ? "Now" : "At the end" });
    this.grouping = chooser("Grouping", groupings, choices.by, set("by"));
    this.moments = chooser("Moment", moments, choices.moment, set("moment"));
    this.onlyPeak = el("span.hint", {}, "Modules are known only at the peak");
    this.forLines = [
      checkbox("Fold wrappers", choices.folds, set("folds")),
      checkbox("Only my code", choices.ownOnly, set("ownOnly")),
    ];
    const oninput = (event) => set("search")(event.target.value);
    return [
      ...this.forLines,
      this.onlyPeak,
      this.moments,
      this.grouping,
      names.length > 1 && chooser("Layer", names, this.layer.name, set("layer")),
      el("input", { type: "search", placeholder: "Search", ariaLabel: "Search", value: choices.search, oninput }),
    ];
  }

  build() {
    const { layer, moment, isByModule } = this;
    const { folds, ownOnly } = isByModule ? {} : this.choices;
    const isHidden = ({ kind }) => (ownOnly ? !["own", "heading"].includes(kind) : folds && kind === "wrapper");
    this.source = isByModule ? layer.modules : layer.flame;
    this.tree = new Tree(this.source, this.frames, moment, isHidden, frameMatcher(this.search));

    this.grouping.hidden = layer.modules == null;
    for (const control of this.forLines) control.hidden = isByModule;
    this.onlyPeak.hidden = !isByModule;
    const [atPeak, later] = this.moments.children;
    atPeak.ariaPressed = moment === "peak";
    Object.assign(later, { ariaPressed: moment !== "peak", disabled: isByModule });
    this.draw();
    this.list();
  }

  // The table and the tally of matches are of the box that is zoomed into, as the graph is.
  list() {
    const { layer, search, focus, isByModule } = this;
    const isZoomed = focus !== this.tree.root;
    const { bytes, sites } = this.tree.within(focus, search !== "", MOST_ROWS);
    this.tally.textContent = search && `${size(bytes)} (${percent(bytes, focus.bytes)}) matches `;
    this.scope.textContent = isZoomed ? `${search ? "within" : "Within"} ${focus.frame.name}` : "";
    // The report's own rows also count allocations, and have the stacks that were too small for the graph.
    const rows = search || isZoomed || isByModule ? sites : layer.sites[this.moment];
    const titles = isByModule ? ["Module, without its children", "Class"] : undefined;
    this.sites.replaceChildren(rows.length ? siteTable(rows, layer.colour, titles) : "");
  }

  // Boxes come largest first, which is the order in which Tab visits them.
  draw() {
    const { focus } = this;
    const above = [];
    for (let node = focus.parent; node; node = node.parent) above.unshift(node);
    this.buttons = new Map(above.map((node, depth) => [node, this.box(node, depth, 0, 1, ".above")]));
    let deepest = 0;
    for (const pending = focus.bytes ? [[focus, above.length, 0]] : []; pending.length;) {
      let [node, depth, left] = pending.pop();
      this.buttons.set(node, this.box(node, depth, left, node.bytes / focus.bytes, ""));
      deepest = Math.max(deepest, depth + 1);
      const children = [];
      for (const child of [...node.children.values()].sort((a, b) => b.bytes - a.bytes)) {
        if (child.bytes / focus.bytes >= NARROWEST) children.push([child, depth + 1, left]);
        left += child.bytes / focus.bytes;
      }
      pending.push(...children.reverse());
    }
    this.graph.style.height = `${deepest * ROW_HEIGHT}px`;
    this.graph.classList.toggle("searching", this.search !== "");
    this.graph.replaceChildren();
    for (const button of this.buttons.values()) this.graph.append(button);
    this.describe();
  }

  box(node, depth, left, width, extra) {
    const { name, kind, colour } = node.frame;
    const tint = colour ? `; --tint: var(--${colour})` : "";
    const properties = {
      style: `top: ${depth * ROW_HEIGHT}px; left: ${left * 100}%; width: ${width * 100}%${tint}`,
      tabIndex: width < NARROWEST_FOR_TAB ? -1 : 0,
      ariaLabel: `${name}, ${size(node.bytes)}`,
      onmouseenter: () => this.describe(node),
      onfocus: () => this.describe(node),
      onclick: () => {
        this.zooms.set(this.source, node.id);
        this.draw();
        this.list();
        this.buttons.get(node).focus({ preventScroll: true });
      },
    };
    const words = width > NARROWEST_FOR_TAB && [el("span", {}, name), el("small", {}, size(node.bytes))];
    return el(`button.${kind}${extra}${node.found ? ".found" : ""}`, properties, words);
  }

  // Scrolls the graph, and not the page, to the largest match.
  revealMatch() {
    const [match] = [...this.buttons.keys()].filter((node) => node.found).sort((a, b) => b.bytes - a.bytes);
    if (match) this.scroller.scrollTop = this.buttons.get(match).offsetTop - this.scroller.clientHeight / 2;
  }

  share(bytes) {
    return `${size(bytes)} (${percent(bytes, this.tree.root.bytes)})`;
  }

  describe(node) {
    const pruned = this.source.pruned ? " The smallest are counted in their callers." : "";
    const help = this.tree.root.bytes
      ? `Choose a box to zoom in, and one above it to zoom out.${pruned}`
      : "Nothing was held.";
    const { name, location, text } = node?.frame ?? { name: "", location: help };
    this.status.replaceChildren(
      el("b", {}, node && this.share(node.bytes)),
      ` ${name} `,
      el("code", {}, text),
      el("span.hint", {}, ` ${location ?? ""}`),
    );
  }
}
