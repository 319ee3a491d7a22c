// The plot of the Pareto front. Each metric of a variant is [value, low, high].
const [VALUE, LOW, HIGH] = [0, 1, 2];
const MAX_ERROR_BARS = 200;
const [xSelect, ySelect, categorySelect] = ["x", "y", "category"].map(getElement);

function getStatusLabel(variant, categoryResult) {
  if (!categorySelect.value || ["stopped", "failed"].includes(variant.label)) return variant.label;
  return categoryResult.on_front ? "front" : "";
}

// Return the variants that have both selected metrics in the selected category, in the order of x.
function getPoints() {
  const points = reportData.variants.flatMap((variant, index) => {
    const result = categorySelect.value ? variant.categories[categorySelect.value] : variant;
    if (!result) return [];
    const metrics = {...variant.metrics, ...result.metrics};
    const x = metrics[xSelect.value];
    const y = metrics[ySelect.value];
    return x && y ? [{...variant, index, x, y, label: getStatusLabel(variant, result)}] : [];
  });
  return points.sort((left, right) => left.x[VALUE] - right.x[VALUE]);
}

function createErrorBars(estimates, scale, color) {
  if (estimates.length > MAX_ERROR_BARS) return {};
  const getDistances = bound => estimates.map(estimate => Math.abs(scale.clamp(estimate[bound]) - scale.clamp(estimate[VALUE])));
  return {array: getDistances(HIGH), arrayminus: getDistances(LOW), symmetric: false, color, thickness: 1, width: 0};
}

function drawFront() {
  const points = getPoints();
  const axisMetrics = [xSelect.value, ySelect.value];
  const xScale = createScale(xSelect.value, points.map(point => point.x[VALUE]));
  const yScale = createScale(ySelect.value, points.map(point => point.y[VALUE]));
  const createTrace = (name, tracePoints, marker, overrides = {}) => ({
    name,
    x: tracePoints.map(point => xScale.clamp(point.x[VALUE])),
    y: tracePoints.map(point => yScale.clamp(point.y[VALUE])),
    error_x: createErrorBars(tracePoints.map(point => point.x), xScale, marker.color),
    error_y: createErrorBars(tracePoints.map(point => point.y), yScale, marker.color),
    mode: "markers",
    marker: {size: 9, ...marker},
    text: tracePoints.map(point => escapeHtml(point.name)),
    customdata: tracePoints.map(point => [point.index, point.x[VALUE], point.y[VALUE]]),
    cliponaxis: false,
    hovertemplate: "%{text}<br>%{customdata[1]:.4g}, %{customdata[2]:.4g}<extra></extra>",
    ...overrides,
  });
  const filterByLabel = label => points.filter(point => !point.is_original && point.label === label);
  const {objectives, descriptions} = reportData;
  const areAxesObjectives = objectives.length === 2 && axisMetrics.every(metric => objectives.includes(metric));
  const recommendedPoints = points.filter(point => point.name === recommendedName);
  getElement("metric-descriptions").textContent =
    axisMetrics.filter(metric => descriptions[metric]).map(metric => `${metric}: ${descriptions[metric]}.`).join(" ");
  return drawPlot("plot", [
    createTrace("search trial", filterByLabel("stopped"), {color: getThemeColor("faint"), size: 7}, {error_x: {}, error_y: {}}),
    createTrace("dominated", filterByLabel(""), {color: GREY}, {opacity: 0.55}),
    createTrace("violates a requirement", filterByLabel("violation"), {color: "#c0504d", symbol: "x"}, {opacity: 0.55}),
    createTrace("tied within noise", filterByLabel("tied"), {color: BLUE, symbol: "circle-open"}),
    createTrace("front", filterByLabel("front"), {color: BLUE},
      {mode: areAxesObjectives ? "markers+lines" : "markers", line: {width: 1, dash: "dot"}}),
    createTrace("original", points.filter(point => point.is_original), {color: getThemeColor("text"), size: 14, symbol: "star"}),
    createTrace("recommended", recommendedPoints, {color: ORANGE, size: 18, symbol: "circle-open", line: {width: 2}},
      {mode: "markers+text", textposition: "top center", error_x: {}, error_y: {}}),
  ], {xaxis: xScale.axis, yaxis: yScale.axis});
}

xSelect.value = reportData.objectives[0] ?? xSelect.value;
ySelect.value = reportData.objectives[1] ?? ySelect.value;
for (const select of [xSelect, ySelect, categorySelect]) select.onchange = drawFront;
drawFront().then(plot => plot.on("plotly_click", event => selectVariant(event.points[0].customdata[0])));
darkModeQuery.addEventListener("change", drawFront);
