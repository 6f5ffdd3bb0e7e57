// One process on one device.

class View {
  constructor(row, view, frames, choices) {
    this.timeline = new Timeline(view, row.capacity, choices.timeline);
    const held = view.running ? "Now" : "At the end";
    const about = [
      row.card,
      row.capacity && size(row.capacity),
      row.peakRss && `host memory at most ${size(row.peakRss)}`,
    ];
    const title = el("h2", {}, row.name, el("span.hint", {}, about.filter((part) => part).join(" · ")));
    const tiles = view.layers.map((layer) => tile(layer, row.capacity, view.running));
    const tables = [regionCard(view), threadCard(view, held), libraryCard(view, held), failureCard(view)];
    this.element = el(
      "div",
      { id: "view" },
      el("header", {}, title, el("div.tiles", {}, tiles)),
      this.timeline.element,
      view.categories && categoryCard(view.categories, held),
      view.keepers.map(keeperCard),
      view.breakdowns.map(breakdownCard),
      new Flame(view, frames, choices.flame).element,
      el("div.columns", {}, tables),
    );
  }
}

function tile(layer, capacity, running) {
  const onCard = capacity && layer.onDevice;
  const when = [`after ${time(layer.peakAt)}`, layer.peakMoment].filter((part) => part).join(", ");
  return el(
    "div.tile",
    {},
    el("span.hint", {}, layer.title),
    el(
      "div",
      {},
      el("b", {}, layer.peakText),
      el("span.hint", {}, `peak${onCard ? ` · ${percent(layer.peak, capacity)} of the card` : ""}`),
      onCard && meter(layer.peak, capacity, layer.colour),
      running && el("p", {}, `${size(layer.live)} now`),
      layer.peakAt != null && el("p.hint", {}, `${running ? "peak " : ""}${when}`),
    ),
  );
}

function categoryCard({ title, exact, rows }, held) {
  const all = sum(rows.map((row) => row.peak));
  const cells = ({ name, colour, peak, live, remark }) => [
    `${exact ? "" : "~"}${size(peak)}`,
    meter(peak, all, colour),
    [swatch(colour), name],
    remark,
    size(live),
  ];
  const caveat = !exact && el("span.hint", {}, "The total is exact, its categories are not");
  return card("categories", title, [caveat], listing(["Size", "", "Category", "", held], rows.map(cells)));
}

function breakdownCard({ layer, colour, terms }) {
  const colours = [colour, "taken", "other", "whole"];
  const parts = terms.map((term, index) => term && [...term, colours[index]]).filter((part) => part);
  return (
    parts.length > 1 && card(`breakdown-${layer}`, `How it adds up at the ${layer} peak`, [], ...stackedBar(parts))
  );
}

function threadCard(view, held) {
  const rows = view.layers.flatMap((layer) =>
    layer.threads.map(([name, tid, peak, live, allocs]) => [
      name,
      `${tid ?? ""}`,
      layer.name,
      size(peak),
      size(live),
      count(allocs),
    ]),
  );
  const columns = [
    ["Thread", "code"],
    ["tid", "figure"],
    ["Layer", "text"],
    ["Peak", "figure"],
    [held, "figure"],
    ["Allocations", "figure"],
  ];
  return rows.length && card("threads", "Threads", [], table(columns, rows));
}

function libraryCard(view, held) {
  const rows = view.libraries.map(([name, peak, live]) => [name, size(peak), size(live)]);
  const columns = [
    ["Library", "code"],
    ["At the driver peak", "figure"],
    [held, "figure"],
  ];
  return rows.length && card("libraries", "Libraries", [], table(columns, rows));
}

function regionCard(view) {
  const layers = view.layers.filter((layer) => layer.regions.length);
  const entries = new Map(layers.flatMap((layer) => layer.regions));
  const peak = (layer, name) => layer.regions.find(([other]) => other === name)?.[2];
  const rows = [...entries].map(([name, entered]) => [
    name,
    ...layers.map((layer) => size(peak(layer, name))),
    count(entered),
  ]);
  const peaks = layers.map((layer) => [`${layer.name} peak`, "figure"]);
  const columns = [["Region", "code"], ...peaks, ["Times entered", "figure"]];
  return rows.length && card("regions", "Regions", [], table(columns, rows));
}

function failureCard(view) {
  const rows = view.failures.map(({ at, layer, requested, recovered, site }) => [
    time(at),
    layer,
    size(requested),
    place(site),
    recovered ? "a retry succeeded" : "failed",
  ]);
  const columns = [
    ["After", "figure"],
    ["Layer", "text"],
    ["Asked for", "figure"],
    ["Site", "code"],
    ["Outcome", "text"],
  ];
  const dropped = view.failuresDropped && el("span.hint", {}, `${count(view.failuresDropped)} more were not kept`);
  return rows.length && card("failures", "Failed allocations", [dropped], table(columns, rows));
}
