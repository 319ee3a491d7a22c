// The table of variants: sorting, keyboard navigation and the mark on the recommendation.
const tableBody = getElement("variants").tBodies[0];
const tableHeaders = [...getElement("variants").tHead.rows[0].cells];
const tableRows = [...tableBody.rows];  // In the order of `reportData.variants`.
const recommendationBadge = createElement("span", "badge", "recommended");
const textCollator = new Intl.Collator("en", {numeric: true});

// Return a number for a metric, text for another column, or undefined for an empty cell.
function getSortKey(row, header) {
  const {metric} = header.dataset;
  if (metric === undefined) return row.cells[header.cellIndex].firstChild?.textContent;
  return reportData.variants[row.dataset.index].metrics[metric]?.[VALUE];
}

// Sort by the column of `header`, or reverse its order. Empty cells are last in both directions.
function sortTable(header) {
  const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const otherHeader of tableHeaders) otherHeader.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const keyedRows = tableRows.map(row => ({row, key: getSortKey(row, header)}));
  keyedRows.sort(({key: left}, {key: right}) => {
    if (left === undefined || right === undefined) return (left === undefined) - (right === undefined);
    return sign * (typeof left === "number" ? left - right : textCollator.compare(left, right));
  });
  tableBody.replaceChildren(...keyedRows.map(({row}) => row));
  setTabStop(tableBody.rows[0]);
}

// Only one row is in the tab order, so that the Tab key passes a long table in one step.
function setTabStop(row) {
  tableBody.querySelector("button[tabindex='0']").tabIndex = -1;
  row.querySelector("button").tabIndex = 0;
}

function markRecommendedRow() {
  recommendationBadge.closest("tr")?.classList.remove("recommended");
  recommendationBadge.remove();
  const row = tableRows[reportData.variants.findIndex(variant => variant.name === recommendedName)];
  row?.classList.add("recommended");
  row?.cells[0].append(recommendationBadge);
}

for (const header of tableHeaders) header.onclick = () => sortTable(header);

tableBody.onclick = ({target}) => {
  const row = target.closest("tr");
  if (!row) return;
  setTabStop(row);
  selectVariant(row.dataset.index);
};

tableBody.onkeydown = event => {
  const row = event.target.closest("tr");
  const nextRow = {
    ArrowDown: row.nextElementSibling,
    ArrowUp: row.previousElementSibling,
    Home: tableBody.firstElementChild,
    End: tableBody.lastElementChild,
  }[event.key];
  if (!nextRow) return;
  event.preventDefault();
  setTabStop(nextRow);
  nextRow.querySelector("button").focus();
};

markRecommendedRow();
