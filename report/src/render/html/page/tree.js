// A tree of stacks or of modules at one moment, as the flame graph and its table see it.

class Tree {
  // `isHidden` and `matches` are asked about frames. A frame that matches is never hidden.
  constructor({ nodes, ends }, frames, moment, isHidden, matches) {
    Object.assign(this, { ends, frames, column: moment === "peak" ? 0 : 1, foundBytes: 0, isFound: [false] });
    this.root = { id: 0, frame: frames[nodes[1]], bytes: nodes[2 + this.column], children: new Map() };
    // For each node of the report, the box that stands for it. Hidden frames pass their children up, where those of
    // one name merge.
    this.boxes = [this.root];
    for (let at = 4; at < nodes.length; at += 4) {
      const [parent, frame, bytes] = [this.boxes[nodes[at]], frames[nodes[at + 1]], nodes[at + 2 + this.column]];
      const [found, isInsideMatch] = [matches(frame), this.isFound[nodes[at]]];
      this.isFound.push(found || isInsideMatch);
      if (found && !isInsideMatch) this.foundBytes += bytes;
      if (!bytes || (isHidden(frame) && !found)) {
        this.boxes.push(parent);
        continue;
      }
      if (!parent.children.has(frame)) {
        parent.children.set(frame, { id: at / 4, frame, found, parent, bytes: 0, children: new Map() });
      }
      this.boxes.push(parent.children.get(frame));
      this.boxes.at(-1).bytes += bytes;
    }
  }

  // Rows for `siteTable`. With `onlyFound` they are of the stacks that match, and add up to `foundBytes`.
  sites(onlyFound, most) {
    const sites = new Map();
    const add = (rows, label, bytes) => {
      if (!rows.has(label)) rows.set(label, { ...this.frames[label], bytes: 0, parts: new Map() });
      rows.get(label).bytes += bytes;
      return rows.get(label);
    };
    for (const [node, label, inside, ...figures] of this.ends) {
      const bytes = figures[this.column];
      if (!bytes || (onlyFound && !this.isFound[node])) continue;
      const site = add(sites, label, bytes);
      if (inside != null) add(site.parts, inside, bytes);
    }
    const largest = (rows, all, rest) => {
      const shown = [...rows.values()].sort((a, b) => b.bytes - a.bytes).slice(0, most);
      const bytes = all - sum(shown.map((row) => row.bytes));
      return bytes > 0 ? [...shown, { place: rest, bytes }] : shown;
    };
    for (const site of sites.values()) site.inside = site.parts.size ? largest(site.parts, site.bytes, "the rest") : [];
    return largest(sites, onlyFound ? this.foundBytes : this.root.bytes, "smaller ones");
  }
}
