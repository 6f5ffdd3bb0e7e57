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
    const tables = [threadCard(view, held), libraryCard(view, held), regionCard(view), failureCard(view)];
    this.element = el(
      "div",
      { id: "view" },
      el("h2", {}, row.name, el("span.hint", {}, about.filter((part) => part).join(" · "))),
      el(
        "div.tiles",
        {},
        view.layers.map((layer) => tile(layer, row.capacity, view.running)),
      ),
      this.timeline.element,
      view.categories && categoryCard(view.categories, held),
      view.breakdowns.map(breakdownCard),
      new Flame(view, frames, choices.flame).element,
      el("div.columns", {}, tables),
    );
  }
}

function tile(layer, capacity, running) {
  const onCard = capacity && layer.onDevice;
  const remarks = [onCard && `${percent(layer.peak, capacity)} of the card`, running && `${size(layer.live)} now`];
  return el(
    "div.tile",
    {},
    el("span.hint", {}, layer.title),
    el(
      "div",
      {},
      el("b", {}, layer.peakText),
      el("span.hint", {}, ["peak", ...remarks].filter((part) => part).join(" · ")),
    ),
    onCard && meter(layer.peak, capacity, layer.colour),
    layer.peakAt != null &&
      el("p.hint", {}, [`after ${time(layer.peakAt)}`, layer.peakMoment].filter((part) => part).join(", ")),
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
  const rows = view.layers.flatMap((layer) =>
    layer.regions.map(([name, entered, peak]) => [name, layer.name, size(peak), count(entered)]),
  );
  const columns = [
    ["Region", "code"],
    ["Layer", "text"],
    ["Peak", "figure"],
    ["Times entered", "figure"],
  ];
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
