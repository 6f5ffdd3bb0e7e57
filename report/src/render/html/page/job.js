// The page as a whole: what went wrong, the table of ranks, and the view that is chosen from it.

// Laying out a row for each of a thousand ranks would take longer than all the rest.
const MOST_RANKS = 64;

const job = embedded("job");
const frameTable = embedded("frames");
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const viewHolder = el("div", {});
let shown;
let chosen;

function heading() {
  const toggle = () => {
    const theme = document.documentElement.dataset.theme ?? (prefersDark.matches ? "dark" : "light");
    document.documentElement.dataset.theme = theme === "dark" ? "light" : "dark";
    shown?.timeline.draw();
  };
  return el(
    "header.top",
    {},
    el(
      "div",
      {},
      el("h1", { title: job.fullCommand }, el("span.brand", {}, "gpualloc"), el("code", {}, job.command)),
      el(
        "p.hint",
        {},
        [job.outcome, job.host, job.started].join(" · "),
        job.simulated && el("span.badge", {}, "simulated GPUs"),
      ),
    ),
    el("button", { id: "theme", onclick: toggle }, "Light / dark"),
  );
}

function failureNotice({ headline, survived, state, cause, trail, holders }) {
  if (survived) return el("p.notice.caution", {}, headline);
  const colours = {
    "in use": "accent",
    cached: "taken",
    "other libraries": "other",
    "other processes": "foreign",
    context: "whole",
  };
  const colour = (words) => colours[Object.keys(colours).find((start) => words.startsWith(start))] ?? "line";
  const asked =
    trail.length &&
    el(
      "div",
      {},
      el("h4", {}, "Asked for at"),
      table(
        [
          ["Place", "code"],
          ["Function", "code"],
        ],
        trail,
      ),
    );
  const held =
    holders.length && el("div", {}, el("h4", {}, "Largest holders at that moment"), siteTable(holders, "accent"));
  return el(
    "section.card.fatal",
    { id: "out-of-memory" },
    el("h2", {}, headline),
    cause && el("p", {}, prose(cause)),
    stackedBar(state.map(([words, bytes]) => [words, bytes, colour(words)])),
    el("div.columns", {}, asked, held),
  );
}

function rankCard() {
  const layers = [...new Set(job.rows.flatMap((row) => row.peaks.map(([layer]) => layer)))];
  const ifVaried = (key) => (job.rows.some((row) => row[key] !== job.rows[0][key]) ? (row) => row[key] : () => "");
  const [host, command] = [ifVaried("host"), ifVaried("command")];
  const columns = [
    ["Process", "text"],
    ["Host", "text"],
    ["Device", "text"],
    ...layers.map((layer) => [`${layer} peak`, "figure"]),
  ];
  const cells = (row) => {
    const peaks = new Map(row.peaks);
    const fill = row.capacity && meter(Math.max(0, ...peaks.values()), row.capacity, "taken");
    const sizes = layers.map((layer) => size(peaks.get(layer)));
    return [el("button.link", {}, row.process), host(row), row.device, ...sizes, fill, command(row)];
  };
  const grid = el("div", {});
  const list = (words) => {
    const found = [...job.rows.keys()].filter((index) => job.rows[index].name.toLowerCase().includes(words));
    const rows = found.slice(0, MOST_RANKS).map((index) => cells(job.rows[index]));
    const more =
      found.length > MOST_RANKS ? el("p.hint", {}, `Search for any of ${count(found.length - MOST_RANKS)} more.`) : "";
    grid.replaceChildren(table([...columns, ["Of the card", "text"], ["Command", "code"]], rows), more);
    grid.querySelectorAll("tbody tr").forEach((line, place) => {
      Object.assign(line, { id: `row-${found[place]}`, onclick: () => show(found[place]) });
    });
    markChosen();
  };
  const filter = (event) => list(event.target.value.trim().toLowerCase());
  list("");
  const controls = [
    el("span.hint", {}, "Choose a row to see it below"),
    job.rows.length > 10 &&
      el("input", { type: "search", placeholder: "Rank or host", ariaLabel: "Rank or host", oninput: filter }),
  ];
  return card(
    "ranks",
    job.balance ?? "Devices",
    controls,
    grid,
    job.shared.map((sentence) => el("p.hint", {}, sentence)),
  );
}

function show(index) {
  shown?.timeline.chart?.destroy();
  shown = new View(job.rows[index], embedded(`view-${index}`), frameTable);
  viewHolder.replaceChildren(shown.element);
  shown.timeline.draw();
  chosen = index;
  markChosen();
}

function markChosen() {
  document.querySelector(".chosen")?.classList.remove("chosen");
  document.getElementById(`row-${chosen}`)?.classList.add("chosen");
}

document.body.append(
  el(
    "main",
    {},
    heading(),
    job.failure && failureNotice(job.failure),
    job.warnings.map((warning) => el("p.notice.caution", {}, prose(warning))),
    job.findings.map(([isFault, text]) => el(isFault ? "p.notice.caution" : "p.notice.good", {}, prose(text))),
    job.advice.map((advice) => el("p.notice.good", {}, prose(advice))),
    !job.rows.length &&
      job.complete &&
      el("p.notice", {}, job.usedCuda ? "CUDA was used, but no device memory was allocated." : "No CUDA use was seen."),
    job.rows.length > 1 && rankCard(),
    viewHolder,
    job.leaks.map(({ title, sites }, index) =>
      card(`leak-${index}`, title, [], sites.length && siteTable(sites, "caution")),
    ),
    job.heldAtExit && el("p.hint", {}, job.heldAtExit),
  ),
);
if (job.rows.length) show(job.failure && !job.failure.survived ? job.failure.view : 0);
prefersDark.addEventListener("change", () => shown?.timeline.draw());
addEventListener("resize", () =>
  shown?.timeline.chart?.setSize({ width: shown.timeline.holder.clientWidth, height: shown.timeline.chart.height }),
);
