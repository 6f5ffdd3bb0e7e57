// Finds frames by any of the ways in which the page and the summary write them, so that what is pasted is found.

function frameMatcher(search) {
  if (!search) return () => false;
  const literal = search.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  // An ellipsis stands for folders that were left out, and line 12 is not line 120.
  const words = literal.replace(/…+/g, ".*").replace(/\s+/g, "\\s+");
  const pattern = new RegExp(/:\d+$/.test(search) ? `${words}(?!\\d)` : words, "i");
  return (frame) => spellings(frame).some((spelling) => pattern.test(spelling));
}

function spellings({ name, location, place = "", line, function: called, detail, text }) {
  const inFull = `${location ?? ""}${line == null ? "" : `:${line}`}`;
  const endings = [called ?? detail ?? "", ...(text ? [text, `${called}: ${text}`] : [])];
  return [name, ...[place, inFull].flatMap((start) => endings.map((end) => `${start} ${end}`))];
}
