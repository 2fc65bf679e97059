// Numbers as people read them.

const wholeNumbers = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const whole = (value) => wholeNumbers.format(value);
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share) => `${share > 0 ? "+" : ""}${(share * 100).toFixed(1)}%`;
const portion = (share) => (share && share < 0.001 ? "<0.1%" : `${+(share * 100).toFixed(1)}%`);
const shortCommit = (commit) => commit?.slice(0, 10);
const moment = (iso) => iso.replace(/T(\d\d:\d\d).*(Z|\+00:00)$/, " $1 UTC");
const fileName = (path) => path.split("/").at(-1);
// A tool's message starts with a file, whose name is often the case's own and leaves no room.
const withoutPlace = (message) => message.replace(/^\S+:\d+: /, "");
const largest = (values) => values.reduce((a, b) => Math.max(a, b ?? a), -Infinity);
const smallest = (values) => values.reduce((a, b) => Math.min(a, b ?? a), Infinity);

function amount(value) {
  const size = Math.abs(value);
  if (size >= 1e12 || (size && size < 1e-3)) return value.toExponential(2);
  return size >= 1000 ? whole(value) : String(Number(value.toPrecision(4)));
}

function duration(ms) {
  if (ms >= 1000) return `${amount(ms / 1000)} s`;
  return ms && ms < 1 ? `${amount(ms * 1000)} µs` : `${amount(ms)} ms`;
}

function bytes(size) {
  const step = Math.min(3, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  return step ? `${(size / 1024 ** step).toFixed(1)} ${" KMG"[step]}iB` : `${whole(size)} B`;
}

function metricAmount(metric, value) {
  if (value == null) return "n/a";
  return (metric === "time_ms" ? duration : metric.endsWith("_bytes") ? bytes : amount)(value);
}

function median(values) {
  const sorted = [...values].sort((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
}
