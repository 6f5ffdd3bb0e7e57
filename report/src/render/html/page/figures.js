// Words sizes, counts and times.

// By the number of decimals. Rust rounds a tie such as 1.125 to the even digit, and `toFixed` would round it up.
const DECIMALS = [0, 1, 2].map((digits) => {
  const options = { minimumFractionDigits: digits, maximumFractionDigits: digits, roundingMode: "halfEven" };
  return new Intl.NumberFormat("en", { ...options, useGrouping: false });
});

// As in the summary: three significant digits, in binary units.
function size(bytes) {
  if (bytes == null) return "–";
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  let power = 0;
  for (; bytes >= 1023.5 && power < units.length - 1; power++) bytes /= 1024;
  return `${DECIMALS[power === 0 || bytes >= 99.95 ? 0 : bytes >= 9.995 ? 1 : 2].format(bytes)} ${units[power]}`;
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

function sum(numbers) {
  return numbers.reduce((total, number) => total + number, 0);
}

function clamp(number, least, most) {
  return Math.max(least, Math.min(number, most));
}
