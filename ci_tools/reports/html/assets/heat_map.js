// Where a tensor is wrong. Its leading axes run down, and its last runs across.

const ELEMENT_PIXELS = 30;
const LONGEST_SIDE = 240;

function heatMap(comparison) {
  const grid = comparison.heat_map;
  const shape = (comparison.type.match(/\d+(?=x)/g) ?? [1]).map(Number);
  const leading = shape.slice(0, -1);
  const [columns, rowCount] = [shape.at(-1), leading.reduce((a, b) => a * b, 1)];
  const [width, height] = [columns, rowCount].map((length) =>
    Math.min(LONGEST_SIDE, length * ELEMENT_PIXELS),
  );
  const nameOf = (row, column) => `[${[...unravel(row, leading), column].join(", ")}]`;
  const [left, top] = [8 + 6 * nameOf(rowCount - 1, ":").length, 22];
  const map = { x: left, y: top, width, height };
  const viewBox = `0 0 ${grid[0].length} ${grid.length}`;
  const across = indexTicks(columns, width, 12 + 7 * String(columns).length).map(([index, at]) => [
    line("tick", left + at, top - 4, left + at, top),
    label(left + at, top - 8, "middle", index),
  ]);
  const down = indexTicks(rowCount, height, 20).map(([index, at]) => [
    line("tick", left - 4, top + at, left, top + at),
    label(left - 7, top + at + 4, "end", nameOf(index, ":")),
  ]);
  const [wholeWidth, wholeHeight] = [left + width + 24, top + height + 8];
  const picture = svg(
    "svg",
    {
      class: "chart tensor",
      role: "img",
      "aria-label": "Where the tensor is wrong",
      viewBox: `0 0 ${wholeWidth} ${wholeHeight}`,
      style: { maxWidth: `${wholeWidth}px` },
    },
    svg("rect", { class: "frame", ...map }),
    svg(
      "svg",
      { class: "heat-map", ...map, viewBox, preserveAspectRatio: "none" },
      wrongCells(grid, rowCount, columns, nameOf),
    ),
    across,
    down,
  );
  const caption = "The last axis runs across. The stronger the red, the more is wrong there.";
  return h("figure", picture, h("figcaption", caption));
}

// The index on each of these axes of their `flat`-th element.
function unravel(flat, lengths) {
  if (!lengths.length) return [];
  const last = lengths.at(-1);
  return [...unravel(Math.floor(flat / last), lengths.slice(0, -1)), flat % last];
}

// [index, pixel] at powers of two, where tiles begin, and at least `gap` pixels apart.
function indexTicks(length, pixels, gap) {
  const step = 2 ** Math.max(0, Math.ceil(Math.log2((gap * length) / pixels)));
  return Array.from({ length: Math.ceil(length / step) }, (_, i) => [
    i * step,
    ((i * step + 0.5) / length) * pixels,
  ]);
}

function wrongCells(grid, rowCount, columns, nameOf) {
  const rowAt = (y) => Math.ceil((y * rowCount) / grid.length);
  const columnAt = (x) => Math.ceil((x * columns) / grid[0].length);
  return grid.flatMap((row, y) =>
    row.map((share, x) => {
      const corners = [
        nameOf(rowAt(y), columnAt(x)),
        nameOf(rowAt(y + 1) - 1, columnAt(x + 1) - 1),
      ];
      const tip = `${[...new Set(corners)].join(" to ")}: ${whole(share * 100)}% wrong`;
      const cell = { x, y, width: 1, height: 1, opacity: 0.3 + 0.7 * share };
      return share > 0 && svg("rect", cell, svg("title", {}, tip));
    }),
  );
}
