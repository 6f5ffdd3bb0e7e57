// The page as a whole: what went wrong, the table of ranks, and the view that is chosen from it.

const job = embedded("job");
const frameTable = embedded("frames");
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const viewHolder = el("div", {});
// What the reader has set, which stays as it is when another row is chosen.
const choices = {
  timeline: { window: null, wholeCard: null, hidden: new Set() },
  flame: { layer: null, by: "line", moment: "peak", folds: true, ownOnly: false, search: "" },
};
let shown;
let chosen = rowInAddress() ?? (job.failure && !job.failure.survived ? job.failure.view : 0);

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
        el("span.facts", {}, [job.outcome, job.steps, job.host, job.started].filter((part) => part).join(" · ")),
        job.simulated && el("span.badge", {}, "simulated GPUs"),
      ),
    ),
    el("button", { id: "theme", onclick: toggle }, "Light / dark"),
  );
}

function rowInAddress() {
  const index = location.hash.match(/^#row=(\d+)$/)?.[1] - 1;
  return job.rows[index] && index;
}

// The address keeps the row for a reload or a link.
function choose(index) {
  show(index);
  // A page that is embedded in another has no address of its own.
  if (["file:", "http:", "https:"].includes(location.protocol)) history.replaceState(null, "", `#row=${index + 1}`);
}

function show(index) {
  shown?.timeline.chart?.destroy();
  shown = new View(job.rows[index], embedded(`view-${index}`), frameTable, choices);
  viewHolder.replaceChildren(shown.element);
  shown.timeline.draw();
  fitTables();
  chosen = index;
  markChosen();
}

function doubtCard() {
  const items = job.doubts.map((doubt) => el("li", {}, prose(doubt)));
  return card("doubts", "What the simulator may have got wrong", [], el("ul", {}, items));
}

const nothing = job.usedCuda ? "CUDA was used, but no device memory was allocated." : "No CUDA use was seen.";
document.body.append(
  el(
    "main",
    {},
    heading(),
    job.incomplete && notice("caution", job.incomplete),
    job.failure && failureNotice(job.failure),
    job.findings.filter((finding) => finding.is_fault).map(findingNotice),
    job.leaks.map(leakNotice),
    job.findings.filter((finding) => !finding.is_fault).map(findingNotice),
    job.advice.map((advice) => notice("good", advice)),
    job.warnings.map((warning) => notice("caution", warning)),
    !job.rows.length && !job.incomplete && notice("plain", nothing),
    job.rows.length > 1 && rankCard(),
    viewHolder,
    job.hostMemory &&
      card("host", job.hostMemory.title, [], job.hostMemory.sites.length && siteTable(job.hostMemory.sites, "other")),
    job.doubts.length && doubtCard(),
    job.remarks.map((remark) => el("p.hint", {}, prose(remark))),
  ),
);
if (job.rows.length) show(chosen);
revealChosen();
prefersDark.addEventListener("change", () => shown?.timeline.draw());
addEventListener("resize", () => {
  shown?.timeline.resize();
  fitTables();
});
onPrint(() => {
  shown?.timeline.draw();
  fitTables();
});
addEventListener("hashchange", () => rowInAddress() != null && show(rowInAddress()));
