// A browser lays a page out for paper without running scripts again. So the page takes the paper's width and colours
// just before, and whatever was drawn to measure is drawn again.

function onPrint(redraw) {
  let folded = [];
  const setPrinting = (isPrinting) => {
    document.documentElement.classList.toggle("printing", isPrinting);
    if (isPrinting) folded = [...folded, ...document.querySelectorAll("details:not([open])")];
    for (const details of folded) details.open = isPrinting;
    if (!isPrinting) folded = [];
    redraw();
  };
  addEventListener("beforeprint", () => setPrinting(true));
  addEventListener("afterprint", () => setPrinting(false));
}
