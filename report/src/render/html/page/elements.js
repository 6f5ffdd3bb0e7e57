// Builds elements. Text only ever becomes a text node, never markup.

function el(spec, properties, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(...children.flat(2).filter((child) => child));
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

function meter(part, whole, colour) {
  const width = Math.min(100, (100 * part) / (whole || 1));
  return el("span.meter", {}, el("span", { style: `width: ${width}%; background: var(--${colour})` }));
}

function swatch(colour) {
  return el("i.swatch", { style: `background: var(--${colour})` });
}

// A bar of parts that add up, each [words, bytes, colour].
function stackedBar(parts) {
  const piece = ([words, bytes, colour]) =>
    el("span", { title: `${size(bytes)} ${words}`, style: `flex: ${bytes} 0 2px; background: var(--${colour})` });
  const key = ([words, bytes, colour]) => el("li", {}, swatch(colour), el("b", {}, size(bytes)), ` ${words}`);
  return [el("div.stack", {}, parts.filter(([, bytes]) => bytes).map(piece)), el("ul.key", {}, parts.map(key))];
}

// One of several, each [value, words].
function chooser(label, options, chosen, choose) {
  const buttons = options.map(([value, words]) => {
    const onclick = (event) => {
      for (const button of buttons) button.ariaPressed = button === event.target;
      choose(value);
    };
    return el("button", { ariaPressed: value === chosen, onclick }, words);
  });
  return el("div.chooser", { role: "group", ariaLabel: label }, buttons);
}

function checkbox(words, checked, change) {
  return el(
    "label",
    {},
    el("input", { type: "checkbox", checked, onchange: (event) => change(event.target.checked) }),
    words,
  );
}
