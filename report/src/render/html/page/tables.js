// Tables, and the one that lists sites with the places inside the packages that they called.

// A site that holds this part of the whole starts with its rows beneath it open.
const OPEN_PART = 0.1;

// A column is [title, kind], where kind is "text", "code" or "figure", with more classes after dots. Columns that are
// empty throughout are left out.
function table(columns, rows, kind = "plain") {
  const used = columns.map((_, column) => rows.some((row) => row[column]));
  const cell = (tag, content, [title, classes]) => {
    const element = el(`${tag}.${classes}`, {}, content);
    element.dataset.title = title;
    return element;
  };
  const line = (tag, cells) =>
    el(
      "tr",
      {},
      cells.map((content, column) => used[column] && cell(tag, content, columns[column])),
    );
  const titles = columns.map(([title]) => title);
  const body = rows.map((row) => line("td", row));
  return el("div.scroll", {}, el(`table.${kind}`, {}, el("thead", {}, line("th", titles)), el("tbody", {}, body)));
}

// A plain table whose columns do not fit gets a few lines for each row. It is measured, since its columns vary.
function fitTables() {
  const tables = [...document.querySelectorAll("table.plain")];
  for (const table of tables) table.classList.remove("stacked");
  const tooWide = tables.filter((table) => table.offsetWidth > table.parentElement.clientWidth);
  for (const table of tooWide) table.classList.add("stacked");
}

// Such as "model.py:88". A long name may wrap, but never at or inside its line number.
function place(words) {
  const [, start, end] = words.match(/^(.*?)(.{0,3}:\d+)?$/su);
  return el("span.name", {}, start, end && el("span.unbroken", {}, end));
}

// Rows of a size, a subject and a detail, which goes beneath the subject on a narrow screen.
function listing(titles, rows) {
  const kinds = ["figure.bytes", "text.bar", "code.place", "code.detail", "figure.extra"];
  return table(
    kinds.map((kind, column) => [titles[column] ?? "", kind]),
    rows,
    "listing",
  );
}

// Each site is { place, detail, bytes, allocs, inside }, and `inside` holds more of the same.
function siteTable(sites, colour, titles = ["Place", "Code"]) {
  const all = sum(sites.map((site) => site.bytes));
  const cells = (site, opener) => [
    size(site.bytes),
    meter(site.bytes, all, site.colour ?? colour),
    [opener, place(site.place)],
    site.detail,
    count(site.allocs),
  ];
  const openers = sites.map(
    (site) => site.inside?.length && el("button.opener", { ariaLabel: `Inside ${site.place}` }),
  );
  const rows = sites.flatMap((site, index) => [
    cells(site, openers[index]),
    ...(site.inside ?? []).map((one) => cells(one)),
  ]);
  const element = listing(["Size", "", ...titles, "Allocations"], rows);
  const lines = [...element.querySelectorAll("tbody tr")];
  sites.forEach((site, index) => {
    const [, ...beneath] = lines.splice(0, 1 + (site.inside?.length ?? 0));
    if (!beneath.length) return;
    const open = (isOpen) => {
      openers[index].ariaExpanded = isOpen;
      for (const line of beneath) Object.assign(line, { className: "inside", hidden: !isOpen });
    };
    openers[index].onclick = () => open(beneath[0].hidden);
    open(site.bytes >= all * OPEN_PART);
  });
  return element;
}
