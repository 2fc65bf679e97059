// The address holds the view, the filters and the open cases, so that a link shows the same page.

const readAddress = () => new URLSearchParams(location.hash.slice(1));
const lastAddress = new Map(); // of each view, so that its tab leads back to it as it was left

const chosenSku = () => readAddress().get("on") ?? ""; // which every view keeps to
const isOnChosenSku = (sku) => ["", sku].includes(chosenSku());

function withSku(hash, sku) {
  const address = new URLSearchParams(hash.slice(1));
  address.delete("on");
  if (sku) address.append("on", sku);
  return `#${address}`;
}

// Notes a view's state. With `isStep`, going back in the browser undoes the change.
function writeAddress(view, pairs, isStep = false) {
  const given = pairs.filter(([, value]) => value);
  const hash = withSku(`#${new URLSearchParams([["view", view], ...given])}`, chosenSku());
  if (isStep) history.pushState(null, "", hash);
  else history.replaceState(history.state, "", hash);
  lastAddress.set(view, hash);
  document.querySelector(`nav [data-view="${view}"]`)?.setAttribute("href", hash);
}

// The options of a `dataTable` whose order is all that its view has to remember.
const sortInAddress = (view, address) => ({
  sort: address.get("sort") ?? "",
  onsort: (sort) => writeAddress(view, [["sort", sort]]),
});

const casePairs = (row) => [
  ["sku", row.sku],
  ["case", row.id],
];

function caseLink(row, text = row.id) {
  return h("a.name", { href: `#${new URLSearchParams(casePairs(row))}` }, breakable(text));
}

// Each case that the address names, as {id, sku, row}. One that these results lack has no row.
function linkedCases(address) {
  const skus = address.getAll("sku");
  return address.getAll("case").map((id, index) => {
    const sku = skus[index];
    return { id, sku, row: report.rows.find((row) => row.id === id && (!sku || row.sku === sku)) };
  });
}

function absentCase({ id, sku }) {
  const elsewhere = report.rows.filter((row) => row.id === id);
  return callout("warning", [
    `These results have no case ${id}${sku ? ` on ${sku}` : ""}. `,
    elsewhere.map((row) => [caseLink(row, `See it on ${row.sku}.`), " "]),
  ]);
}
