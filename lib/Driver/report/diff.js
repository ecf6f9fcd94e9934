// The difference between the IR before and after a pass.

/** Values are numbered anew after each pass, which is no change. */
const essence = (line) => line.replace(/%[\w#:.-]+/g, "%").trim();

/** The longest run of pairs whose second numbers rise. Their first numbers rise already. */
function longestRising(pairs) {
  const ends = [];
  const before = [];
  pairs.forEach(([, place], index) => {
    let [low, high] = [0, ends.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (pairs[ends[middle]][1] < place) low = middle + 1;
      else high = middle;
    }
    before[index] = ends[low - 1];
    ends[low] = index;
  });
  const run = [];
  for (let index = ends.at(-1); index !== undefined; index = before[index]) run.push(pairs[index]);
  return run.reverse();
}

/** Lines that surely correspond: those that are equally often on both sides, or else any alike. */
function anchors(old, fresh, [oldStart, freshStart], [oldEnd, freshEnd]) {
  const places = new Map();
  for (let i = oldStart; i < oldEnd; i++) {
    if (!places.has(old[i])) places.set(old[i], [[], []]);
    places.get(old[i])[0].push(i);
  }
  for (let j = freshStart; j < freshEnd; j++) places.get(fresh[j])?.[1].push(j);
  const shared = [...places.values()].filter(([, later]) => later.length);
  const even = shared.filter(([earlier, later]) => earlier.length === later.length);
  const pairs = (even.length ? even : shared).flatMap(([earlier, later]) =>
    earlier.slice(0, later.length).map((i, k) => [i, later[k]]),
  );
  return longestRising(pairs.sort(([a], [b]) => a - b));
}

/** Patience diff. Each line comes with "same", "removed" or "added". */
function compare(oldLines, freshLines) {
  const [old, fresh] = [oldLines.map(essence), freshLines.map(essence)];
  const lines = [];
  const between = (start, end) => {
    const found = anchors(old, fresh, start, end);
    if (!found.length) {
      for (let i = start[0]; i < end[0]; i++) lines.push(["removed", oldLines[i]]);
      for (let j = start[1]; j < end[1]; j++) lines.push(["added", freshLines[j]]);
      return;
    }
    for (const [i, j] of found) {
      between(start, [i, j]);
      lines.push(["same", freshLines[j]]);
      start = [i + 1, j + 1];
    }
    between(start, end);
  };
  between([0, 0], [old.length, fresh.length]);
  return lines;
}
