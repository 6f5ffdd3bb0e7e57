// What keeps the memory, as a tree that opens.

function keeperTree({ bytes: whole, branches }) {
  const branch = ({ name, bytes, detail, branches }, depth) => {
    const row = [
      el("b", {}, size(bytes)),
      meter(bytes, whole, "accent"),
      el("span", { style: `--depth: ${depth}` }, el("code", {}, name), " ", el("span.hint", {}, detail)),
    ];
    return branches.length
      ? el("details", { open: bytes > whole / 4 }, el("summary.keeper", {}, row), below(branches, depth + 1))
      : el("div.keeper", {}, row);
  };
  const below = (branches, depth) => branches.map((one) => branch(one, depth));
  return el("div.keepers", {}, below(branches, 0));
}

function keeperCard(search) {
  return card(`keepers-${search.layer}`, `What kept the ${search.layer} memory ${search.moment}`, [], keeperTree(search));
}
