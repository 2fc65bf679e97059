// Builds elements. Strings only ever become text nodes, so nothing in the results is parsed as HTML.

const report = JSON.parse(document.getElementById("data").textContent);
const PAGE_ROWS = 100;
const COPIED_MS = 2000;
const NARROW_COLUMNS = 3; // a table with more becomes a list on a phone

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(node.style, value);
    else if (value != null) node.setAttribute(name, value);
  }
  for (const child of present(children)) node.append(child);
  return node;
}

// h("td.number", {title: "..."}, child, ...); the attributes may be left out.
function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  return fill(
    document.createElement(tag),
    { class: classes.join(" ") || null, ...attributes },
    rest,
  );
}

function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// A name that may wrap after its separators. Only a very long word may wrap inside, since its
// column would otherwise push the others off the screen.
const breakable = (name) =>
  (name.match(/[^/_:,\s-]{1,24}[/_:,\s-]?|./gsu) ?? []).map((part, i) => [i > 0 && h("wbr"), part]);

const section = (title, ...body) => h("section", h("h3", title), body);
const badge = (word, text = word) => h("span.badge", { "data-kind": word }, text);

function facts(pairs) {
  const known = pairs.filter(([, value]) => value || value === 0);
  return h(
    "dl",
    known.map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

function choice(label, options, onchange, chosen) {
  const items = options.map(([value, text]) =>
    h("option", { value, selected: value === chosen ? "" : null }, text),
  );
  return h(
    "select",
    { "aria-label": label, onchange: (event) => onchange(event.target.value) },
    items,
  );
}

function command(text, purpose) {
  const block = h("pre", text);
  const copy = async ({ target }) => {
    getSelection().selectAllChildren(block);
    const copied = await navigator.clipboard?.writeText(text).then(
      () => true,
      () => false,
    );
    target.textContent = copied ? "Copied" : "Selected";
    setTimeout(() => (target.textContent = "Copy"), COPIED_MS);
  };
  const button = h("button", { onclick: copy }, "Copy");
  return h("div.command", purpose && h("span.muted", purpose), block, button);
}

// Appends `draw(item)` to `holder` a page at a time, which keeps any number of items quick.
function paged(items, holder, draw, size = PAGE_ROWS, atFirst = size) {
  let shown = 0;
  const button = h("button.more", { onclick: onMore });
  function onMore() {
    const before = holder.children.length;
    showMore(size);
    // A hidden button would drop the focus, so the first new item takes it.
    if (button.hidden) fill(holder.children[before], { tabindex: -1 }, []).focus();
  }
  function showMore(count) {
    fill(holder, {}, items.slice(shown, shown + count).map(draw));
    shown += count;
    button.hidden = shown >= items.length;
    button.textContent = `Show more (${whole(items.length - shown)} left)`;
  }
  showMore(atFirst);
  return button;
}

const collator = new Intl.Collator("en", { numeric: true });

// A column is {title, value, cell?, number?}. The options are:
// `decorate(tr, item)`, which may return more rows to follow; `size`, the rows of a page;
// `isWanted(item)`, to draw as far as such items; `sort`, a title with `-` before it to descend;
// and `onsort(sort)`.
function dataTable(columns, items, options = {}) {
  const { decorate, size = PAGE_ROWS, isWanted, sort = "", onsort } = options;
  const holder = h(columns.length > NARROW_COLUMNS ? "div.table.wide" : "div.table");
  let sortedBy = columns.find((column) => column.title === sort.replace(/^-/, ""));
  let direction = sort.startsWith("-") ? -1 : 1;

  function compare(first, second) {
    const [a, b] = [sortedBy.value(first), sortedBy.value(second)];
    if (a == null || b == null) return (a == null) - (b == null);
    return direction * (typeof a === "number" ? a - b : collator.compare(a, b));
  }

  function sortBy(column) {
    direction = column === sortedBy ? -direction : column.number ? -1 : 1;
    sortedBy = column;
    onsort?.(`${direction < 0 ? "-" : ""}${column.title}`);
    draw();
    holder.querySelector("[aria-sort] button").focus();
  }

  function heading(column) {
    const order = column === sortedBy ? (direction > 0 ? "ascending" : "descending") : null;
    const button = h("button", { onclick: () => sortBy(column) }, column.title);
    return h(column.number ? "th.number" : "th", { "aria-sort": order }, button);
  }

  function row(item) {
    const cells = columns.map(({ number, title, cell, value }) =>
      h(number ? "td.number" : "td", { "data-title": title }, (cell ?? value)(item)),
    );
    const line = h("tr", cells);
    return [line, decorate?.(line, item)];
  }

  function draw() {
    const body = h("tbody");
    const sorted = sortedBy ? [...items].sort(compare) : items;
    const last = isWanted ? sorted.findLastIndex(isWanted) : 0;
    const more = paged(sorted, body, row, size, Math.max(1, Math.ceil((last + 1) / size)) * size);
    holder.replaceChildren(h("table", h("thead", h("tr", columns.map(heading))), body), more);
  }

  draw();
  return Object.assign(holder, { show: (others) => ((items = others), draw()) });
}

const textColumn = (title, value, cell) => ({ title, value, cell });

function numberColumn(title, value, format = amount) {
  return {
    title,
    value,
    number: true,
    cell: (item) => (value(item) == null ? "" : format(value(item), item)),
  };
}
