// The flame graph of what each call stack held, outermost frame on top, and the table of the same by site.

const ROW_HEIGHT = 22;
// As a part of the graph's width. Zooming in shows what is narrower.
const NARROWEST = 0.002;

class Flame {
  constructor(view, frames) {
    this.frames = frames;
    const layers = view.layers.filter((layer) => layer.flame.nodes.length > 4);
    if (!layers.length) return;
    this.state = {
      layer: layers.find((layer) => layer.name === view.main) ?? layers[0],
      moment: "peak",
      ownOnly: false,
      search: "",
    };
    const set = (key) => (value) => {
      this.state[key] = value;
      if (key !== "search") this.build();
      this.draw();
    };
    this.tally = el("b", { id: "found" });
    const controls = [
      this.tally,
      layers.length > 1 &&
        chooser(
          layers.map((layer) => [layer, layer.name]),
          this.state.layer,
          set("layer"),
        ),
      chooser(
        [
          ["peak", "At the peak"],
          ["live", view.running ? "Now" : "At the end"],
        ],
        "peak",
        set("moment"),
      ),
      checkbox("Only my code", false, set("ownOnly")),
      el("input", {
        type: "search",
        placeholder: "Search",
        ariaLabel: "Search",
        oninput: (event) => set("search")(event.target.value),
      }),
    ];
    this.graph = el("div.flame", { onmouseleave: () => this.describe() });
    this.status = el("p.status", {});
    this.sites = el("div", { id: "sites" });
    this.element = card(
      "flame",
      "Who held it",
      controls,
      el("div.scroll.tall", {}, this.graph),
      this.status,
      this.sites,
    );
    this.build();
    this.draw();
  }

  // Frames that are hidden pass their children up, where those of one name merge.
  build() {
    const { layer, moment, ownOnly } = this.state;
    const numbers = layer.flame.nodes;
    const column = moment === "peak" ? 2 : 3;
    this.root = this.focus = { frame: this.frames[numbers[1]], bytes: numbers[column], children: new Map() };
    const stands = [this.root];
    for (let at = 4; at < numbers.length; at += 4) {
      const parent = stands[numbers[at]];
      const frame = this.frames[numbers[at + 1]];
      const bytes = numbers[at + column];
      if (!bytes || (ownOnly && !["own", "heading"].includes(frame[2]))) {
        stands.push(parent);
        continue;
      }
      if (!parent.children.has(frame)) parent.children.set(frame, { frame, parent, bytes: 0, children: new Map() });
      stands.push(parent.children.get(frame));
      stands.at(-1).bytes += bytes;
    }
  }

  matches(...texts) {
    const search = this.state.search.trim().toLowerCase();
    return search !== "" && texts.some((text) => text.toLowerCase().includes(search));
  }

  draw() {
    const above = [];
    for (let node = this.focus.parent; node; node = node.parent) above.unshift(node);
    const boxes = above.map((node, depth) => this.box(node, depth, 0, 1, ".above"));
    let deepest = 0;
    for (const pending = this.root.bytes ? [[this.focus, above.length, 0]] : []; pending.length;) {
      let [node, depth, left] = pending.pop();
      boxes.push(this.box(node, depth, left, node.bytes / this.focus.bytes, ""));
      deepest = Math.max(deepest, depth + 1);
      for (const child of [...node.children.values()].sort((a, b) => b.bytes - a.bytes)) {
        if (child.bytes / this.focus.bytes >= NARROWEST) pending.push([child, depth + 1, left]);
        left += child.bytes / this.focus.bytes;
      }
    }
    this.graph.style.height = `${deepest * ROW_HEIGHT}px`;
    this.graph.classList.toggle("searching", this.state.search.trim() !== "");
    this.graph.replaceChildren();
    for (const box of boxes) this.graph.append(box);
    this.tally.textContent = this.state.search.trim() && `${this.share(this.bytesFound())} matches`;
    this.describe();

    const { layer, moment, search } = this.state;
    const sites = layer.sites[moment].filter(([place, name]) => !search.trim() || this.matches(`${name} ${place}`));
    this.sites.replaceChildren(sites.length ? siteTable(sites, layer.colour) : "");
  }

  box(node, depth, left, width, extra) {
    const [name, location, kind] = node.frame;
    const properties = {
      style: `top: ${depth * ROW_HEIGHT}px; left: ${left * 100}%; width: ${width * 100}%`,
      onmouseenter: () => this.describe(node),
      onfocus: () => this.describe(node),
      onclick: () => {
        this.focus = node;
        this.draw();
      },
    };
    const found = this.matches(name, location) ? ".found" : "";
    return el(
      `button.${kind}${extra}${found}`,
      properties,
      width > 0.025 && [el("span", {}, name), width > 0.15 && el("small", {}, size(node.bytes))],
    );
  }

  // A match inside a match counts once.
  bytesFound() {
    let bytes = 0;
    for (const pending = this.state.search.trim() ? [...this.root.children.values()] : []; pending.length;) {
      const node = pending.pop();
      if (this.matches(node.frame[0], node.frame[1])) bytes += node.bytes;
      else for (const child of node.children.values()) pending.push(child);
    }
    return bytes;
  }

  share(bytes) {
    return `${size(bytes)} (${percent(bytes, this.root.bytes)})`;
  }

  describe(node) {
    const pruned = this.state.layer.flame.pruned ? " The smallest stacks are counted in their callers." : "";
    const help = this.root.bytes
      ? `Click a frame to zoom in, and one above it to zoom out.${pruned}`
      : "Nothing was held.";
    const [name, location] = node?.frame ?? ["", help];
    this.status.replaceChildren(
      el("b", {}, node && this.share(node.bytes)),
      ` ${name} `,
      el("span.hint", {}, location),
    );
  }
}
