// Builds elements and words figures. Text only ever becomes a text node, never markup.

function el(spec, properties, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(...children.flat().filter((child) => child));
  return element;
}

function embedded(id) {
  return JSON.parse(document.getElementById(id).textContent);
}

function themeColour(name) {
  const probe = document.body.appendChild(el("span", { style: `color: var(--${name})` }));
  const colour = getComputedStyle(probe).color;
  probe.remove();
  return colour;
}

// As in the summary: three significant digits, in binary units.
function size(bytes) {
  if (bytes == null) return "–";
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  let power = 0;
  for (; bytes >= 1023.5 && power < units.length - 1; power++) bytes /= 1024;
  return `${bytes.toFixed(power === 0 || bytes >= 99.95 ? 0 : bytes >= 9.995 ? 1 : 2)} ${units[power]}`;
}

function percent(part, whole) {
  const share = (100 * part) / (whole || 1);
  return `${share.toFixed(share < 9.95 ? 1 : 0)}%`;
}

function count(number) {
  return number == null ? "" : number.toLocaleString("en");
}

// Such as "1h 2m 3.5s", without the units that are zero.
function time(seconds) {
  const ms = Math.round(seconds * 1000);
  const parts = [
    [Math.floor(ms / 3600000), "h"],
    [Math.floor(ms / 60000) % 60, "m"],
    [(ms % 60000) / 1000, "s"],
  ];
  return (
    parts
      .filter(([value]) => value)
      .map((part) => part.join(""))
      .join(" ") || "0s"
  );
}

// Sentences mark commands with backticks.
function prose(sentence) {
  return sentence.split("`").map((part, index) => (index % 2 ? el("code", {}, part) : part));
}

function card(id, title, controls, ...content) {
  return el(
    "section.card",
    { id },
    el("header", {}, el("h3", {}, title), el("div.controls", {}, controls)),
    ...content,
  );
}

// A column is [title, kind], where kind is "text", "code" or "figure". Columns that are empty throughout are left out.
function table(columns, rows) {
  const used = columns.map((_, column) => rows.some((row) => row[column]));
  const line = (tag, cells) =>
    el(
      "tr",
      {},
      cells.map((cell, column) => used[column] && el(`${tag}.${columns[column][1]}`, {}, cell)),
    );
  const head = el(
    "thead",
    {},
    line(
      "th",
      columns.map(([title]) => title),
    ),
  );
  return el(
    "div.scroll",
    {},
    el(
      "table",
      {},
      head,
      el(
        "tbody",
        {},
        rows.map((row) => line("td", row)),
      ),
    ),
  );
}

function meter(part, whole, colour) {
  const width = Math.min(100, (100 * part) / (whole || 1));
  return el("span.meter", {}, el("span", { style: `width: ${width}%; background: var(--${colour})` }));
}

function siteTable(sites, colour) {
  const all = sites.reduce((sum, [, , bytes]) => sum + bytes, 0);
  return table(
    [
      ["Size", "figure"],
      ["", "text"],
      ["Place", "code"],
      ["Function", "code"],
      ["Allocations", "figure"],
    ],
    sites.map(([place, name, bytes, allocs]) => [size(bytes), meter(bytes, all, colour), place, name, count(allocs)]),
  );
}

// A bar of parts that add up, each [words, bytes, colour].
function stackedBar(parts) {
  const piece = ([words, bytes, colour]) =>
    el("span", { title: `${size(bytes)} ${words}`, style: `flex: ${bytes} 0 2px; background: var(--${colour})` });
  const key = ([words, bytes, colour]) =>
    el("li", {}, el("i.swatch", { style: `background: var(--${colour})` }), el("b", {}, size(bytes)), ` ${words}`);
  return [el("div.stack", {}, parts.filter(([, bytes]) => bytes).map(piece)), el("ul.key", {}, parts.map(key))];
}

// One of several, each [value, words].
function chooser(options, chosen, choose) {
  const buttons = options.map(([value, words]) => {
    const onclick = (event) => {
      for (const button of buttons) button.ariaPressed = button === event.target;
      choose(value);
    };
    return el("button", { ariaPressed: value === chosen, onclick }, words);
  });
  return el("div.chooser", {}, buttons);
}

function checkbox(words, checked, change) {
  return el(
    "label",
    {},
    el("input", { type: "checkbox", checked, onchange: (event) => change(event.target.checked) }),
    words,
  );
}
