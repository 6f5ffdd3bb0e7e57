// The table of processes and devices, from which one is chosen.

// Laying out a row for each of a thousand ranks would take longer than all the rest.
const MOST_RANKS = 64;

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
    const fill = row.capacity && meter(Math.max(0, ...row.peaks.map(([, bytes]) => bytes)), row.capacity, "taken");
    const sizes = layers.map((layer) => row.peaks.find(([name]) => name === layer)?.[2] ?? size(null));
    return [el("button.link", {}, row.process), host(row), row.device, ...sizes, fill, command(row)];
  };
  const grid = el("div", {});
  const list = (words) => {
    const found = [...job.rows.keys()].filter((index) => job.rows[index].name.toLowerCase().includes(words));
    const listed = found.filter((index, place) => place < MOST_RANKS || index === chosen);
    const rows = listed.map((index) => cells(job.rows[index]));
    const rest = found.length - listed.length;
    const more = rest ? el("p.hint", {}, `Search for any of ${count(rest)} more.`) : "";
    grid.replaceChildren(table([...columns, ["Of the card", "text.bar"], ["Command", "code"]], rows), more);
    grid.querySelectorAll("tbody tr").forEach((line, place) => {
      Object.assign(line, { id: `row-${listed[place]}`, onclick: () => choose(listed[place]) });
    });
    markChosen();
  };
  const filter = (event) => {
    list(event.target.value.trim().toLowerCase());
    fitTables();
  };
  list("");
  const controls = [
    el("span.hint.for-screen", {}, "Choose a row to see it below"),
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

function markChosen() {
  document.querySelector(".chosen")?.classList.remove("chosen");
  document.getElementById(`row-${chosen}`)?.classList.add("chosen");
}

// Scrolls the table, and not the page.
function revealChosen() {
  const row = document.querySelector(".chosen");
  const scroller = row?.closest(".scroll");
  if (row) scroller.scrollTop = row.offsetTop - scroller.clientHeight / 2;
}
