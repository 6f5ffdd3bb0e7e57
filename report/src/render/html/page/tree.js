// A tree of stacks or of modules at one moment, as the flame graph and its table see it.

class Tree {
  // `isHidden` and `matches` are asked about frames. A frame that matches is never hidden.
  constructor({ nodes, ends }, frames, moment, isHidden, matches) {
    Object.assign(this, { ends, frames, column: moment === "peak" ? 0 : 1, isFound: [false] });
    this.root = { id: 0, frame: frames[nodes[1]], bytes: nodes[2 + this.column], children: new Map() };
    // For each node of the report, the box that stands for it. Hidden frames pass their children up, where those of
    // one name merge.
    this.boxes = [this.root];
    // For each node, what none of its children holds.
    this.ownBytes = [this.root.bytes];
    for (let at = 4; at < nodes.length; at += 4) {
      const [parent, frame, bytes] = [this.boxes[nodes[at]], frames[nodes[at + 1]], nodes[at + 2 + this.column]];
      const found = matches(frame);
      this.isFound.push(found || this.isFound[nodes[at]]);
      this.ownBytes.push(bytes);
      this.ownBytes[nodes[at]] -= bytes;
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

  // The stacks that pass through a box, or with `onlyFound` those of them that match: their bytes, and rows for
  // `siteTable` that add up to those.
  within(focus, onlyFound, most) {
    // A box comes after its parent.
    const inside = new Set([focus]);
    for (const box of this.boxes) if (inside.has(box.parent)) inside.add(box);
    const counts = (node) => inside.has(this.boxes[node]) && (!onlyFound || this.isFound[node]);
    const bytes = sum(this.ownBytes.filter((_, node) => counts(node)));
    return { bytes, sites: this.sites(counts, bytes, most) };
  }

  sites(counts, allBytes, most) {
    const sites = new Map();
    const add = (rows, label, bytes) => {
      if (!rows.has(label)) rows.set(label, { ...this.frames[label], bytes: 0, parts: new Map() });
      rows.get(label).bytes += bytes;
      return rows.get(label);
    };
    for (const [node, label, inside, ...figures] of this.ends) {
      const bytes = figures[this.column];
      if (!bytes || !counts(node)) continue;
      const site = add(sites, label, bytes);
      if (inside != null) add(site.parts, inside, bytes);
    }
    const largest = (rows, all, rest) => {
      const shown = [...rows.values()].sort((a, b) => b.bytes - a.bytes).slice(0, most);
      const bytes = all - sum(shown.map((row) => row.bytes));
      return bytes > 0 ? [...shown, { place: rest, bytes }] : shown;
    };
    for (const site of sites.values()) site.inside = site.parts.size ? largest(site.parts, site.bytes, "the rest") : [];
    return largest(sites, allBytes, "smaller ones");
  }
}
