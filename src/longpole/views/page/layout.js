// A layered layout, left to right: columns by longest path, rows by the mean of each box's neighbours.

const ROW_GAP = 12;
const SWEEPS = 8;

/**
 * Gives each box (`width`, `height`, `labelWidth`) an `x` and a middle `y`, and each link (`from`, `to`) the
 * `route` of boxes and waypoints that it passes, left to right. Returns the size of the drawing.
 */
function layOut(boxes, links, columnGap) {
  assignColumns(boxes, links);
  const columns = Array.from({ length: largest(boxes.map((box) => box.column)) + 1 }, () => []);
  const place = (box) => {
    columns[box.column].push(Object.assign(box, { left: new Set(), right: new Set(), waypoints: [] }));
    return box;
  };
  boxes.forEach(place);
  for (const link of links) {
    const [first, last] = link.from.column < link.to.column ? [link.from, link.to] : [link.to, link.from];
    link.route = [first];
    // Long links from one box share their waypoints, which keeps dense graphs small and tidy.
    for (let column = first.column + 1; column < last.column; column++) {
      link.route.push((first.waypoints[column] ??= place({ column, width: 0, height: 0 })));
    }
    link.route.push(last);
    link.route.slice(1).forEach((box, index) => {
      box.left.add(link.route[index]);
      link.route[index].right.add(box);
    });
  }
  orderRows(columns);
  return { width: assignX(columns, columnGap), height: assignY(columns) };
}

/** Folding can make loops. They are broken at the box that starts first, or else waits for the fewest. */
function assignColumns(boxes, links) {
  for (const box of boxes) Object.assign(box, { column: 0, waiting: 0, next: [], previous: [] });
  for (const link of links) {
    link.from.next.push(link.to);
    link.to.previous.push(link.from);
    link.to.waiting++;
  }
  const open = new Set(boxes);
  const ready = boxes.filter((box) => !box.waiting);
  const sources = [...ready];
  const start = (box) => box.item.start ?? Number.MAX_VALUE;
  const goesBefore = (one, other) => (start(one) - start(other) || one.waiting - other.waiting) < 0;
  while (open.size) {
    const box = ready.pop() ?? [...open].reduce((one, other) => (goesBefore(other, one) ? other : one));
    open.delete(box);
    for (const next of box.next) if (open.has(next) && !--next.waiting) ready.push(next);
    for (const other of [...box.next, ...box.previous]) {
      if (open.has(other)) other.column = Math.max(other.column, box.column + 1);
    }
  }
  for (const box of sources) {
    if (box.next.length) box.column = Math.min(...box.next.map((next) => next.column)) - 1;
  }
}

function meanOf(boxes, field, otherwise) {
  let sum = 0;
  for (const box of boxes) sum += box[field];
  return boxes.size ? sum / boxes.size : otherwise;
}

function orderRows(columns) {
  const number = (column) => column.forEach((box, row) => (box.row = (row + 0.5) / column.length));
  columns.forEach(number);
  for (let sweep = 0; sweep <= SWEEPS; sweep++) {
    for (const column of sweep % 2 ? columns.toReversed() : columns) {
      for (const box of column) box.pull = meanOf(sweep % 2 ? box.right : box.left, "row", box.row);
      number(column.sort((one, other) => one.pull - other.pull));
    }
  }
}

function assignX(columns, columnGap) {
  let x = -columnGap;
  for (const column of columns) {
    const width = largest(column.map((box) => box.width));
    x += columnGap + largest(column.map((box) => box.labelWidth ?? 0));
    for (const box of column) Object.assign(box, { x, width });
    x += width;
  }
  return x;
}

function assignY(columns) {
  for (const column of columns) stack(column, () => 0);
  for (let sweep = 0; sweep <= SWEEPS; sweep++) {
    const neighbours = (box) => (sweep % 2 ? box.right : box.left);
    for (const column of sweep % 2 ? columns.toReversed() : columns) {
      stack(column, (box) => meanOf(neighbours(box), "y", box.y));
    }
  }
  const boxes = columns.flat();
  const top = boxes.reduce((least, box) => Math.min(least, box.y - box.height / 2), Infinity);
  for (const box of boxes) box.y -= top;
  return largest(boxes.map((box) => box.y + box.height / 2));
}

/** Puts each box as near to its wish as order and spacing allow, by pooling neighbours that would overlap. */
function stack(column, wish) {
  const pools = [];
  let offset = 0;
  for (const box of column) {
    box.offset = offset + box.height / 2;
    offset += box.height + ROW_GAP;
    const pool = { sum: wish(box) - box.offset, size: 1 };
    while (pools.length && pools.at(-1).sum / pools.at(-1).size > pool.sum / pool.size) {
      const above = pools.pop();
      pool.sum += above.sum;
      pool.size += above.size;
    }
    pools.push(pool);
  }
  let row = 0;
  for (const { sum, size } of pools) {
    for (const box of column.slice(row, (row += size))) box.y = sum / size + box.offset;
  }
}
