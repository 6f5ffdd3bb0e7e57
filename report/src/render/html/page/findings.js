// What went wrong and what could be better, which the page says before any figures.

function notice(tone, sentence) {
  return el(`p.notice.${tone}`, {}, prose(sentence));
}

function findingBody({ title, sentences, evidence }) {
  const rows = evidence.map(({ bytes, subject, detail }) => [size(bytes), "", place(subject), detail]);
  return [
    el("p.conclusion", {}, prose(title)),
    sentences.length && el("p", {}, prose(sentences.join(" "))),
    rows.length && el("div.headless", {}, listing([], rows)),
  ];
}

function findingNotice(finding) {
  return el(`section.finding.notice.${finding.is_fault ? "caution" : "good"}`, {}, findingBody(finding));
}

function leakNotice({ title, sites }, index) {
  const content = [el("p.conclusion", {}, title), sites.length && siteTable(sites, "caution")];
  return el("section.finding.notice.caution", { id: `leak-${index}` }, content);
}

function titled(title, ...content) {
  return el("div", {}, el("h4", {}, title), ...content);
}

// One that the program survived has the same account, folded away.
function failureNotice({ headline, survived, explanation, keepers, state, categories, pool, trail, holders }) {
  const asker = trail.map((label) => ["", "", place(label.place), label.detail]);
  const account = [
    explanation && el("div.finding", {}, findingBody(explanation)),
    keepers && titled(`What kept the memory ${keepers.moment}`, keeperTree(keepers)),
    titled("The card at that moment", stackedBar(state)),
    categories.length && titled("In use at that moment", stackedBar(categories)),
    pool && poolMap(pool),
    asker.length && titled("Asked for at", el("div.headless", {}, listing([], asker))),
    holders.length && titled("Largest holders at that moment", siteTable(holders, "accent")),
  ];
  return survived
    ? el("details.notice.caution", { id: "survived" }, el("summary", {}, headline), account)
    : el("section.card.fatal", { id: "out-of-memory" }, el("h2", {}, headline), account);
}

// The free part of the pool and the request are on one scale, which shows whether any piece could have taken it.
function poolMap({ title, requested, free, lists }) {
  const freeBytes = sum(free.map(([, bytes]) => bytes));
  const row = (words, bytes, bar, key) => {
    bar.style.width = `max(2px, ${(100 * bytes) / Math.max(freeBytes, requested, 1)}%)`;
    return [el("span", {}, words, " ", el("b", {}, size(bytes))), el("div", {}, bar, key)];
  };
  const [request] = stackedBar([["asked for", requested, "alarm"]]);
  const bars = el(
    "div.pool",
    {},
    row("Asked for", requested, request),
    row("Free in the pool", freeBytes, ...stackedBar(free)),
  );
  const tables = lists.map(({ title, sites }) => titled(title, siteTable(sites, "taken", ["Place", ""])));
  const element = titled(title, bars, tables);
  return Object.assign(element, { id: "pool" });
}
