// The plots that cover all variants: family curves, precision, sensitivity and the progress of the search.
const MAX_MODULE_LABELS = 40;
const FAMILY_COLORS = {quantization: BLUE, pruning: ORANGE, steps: GREEN, caching: PURPLE, runtime: GREY};
const getModuleStateColors = () => ({
  float: getThemeColor("faint"), edited: ORANGE, dropped: getThemeColor("text"), int8: "#8dbbf7", float8: GREEN, int4: "#1d58b8",
});
const LINE_DASHES = ["solid", "dash", "dot", "dashdot"];
const MARKER_SYMBOLS = ["circle", "square", "diamond", "triangle-up"];

const removeDuplicates = names => [...new Set(names)];
const sortNaturally = names => names.toSorted((left, right) => left.localeCompare(right, "en", {numeric: true}));
const createCategoryAxis = () => ({type: "category", automargin: true, ticks: "", showgrid: false});
const createModuleAxis = showticklabels =>
  ({...createCategoryAxis(), showticklabels, title: {text: "modules (hover for the name)"}});

function drawFamilyCurves() {
  const allPoints = reportData.curves.flatMap(curve => curve.points);
  const scale = createScale(reportData.curve_metric, allPoints.map(point => point.quality));
  const curveCounts = {};
  const traces = reportData.curves.map(({family, methods, points}) => {
    const indexInFamily = curveCounts[family] ?? 0;
    curveCounts[family] = indexInFamily + 1;
    return {
      name: escapeHtml(`${family}: ${methods}`),
      mode: "lines+markers",
      text: points.map(point => escapeHtml(point.name)),
      x: points.map(point => point.speedup),
      y: points.map(point => scale.clamp(point.quality)),
      customdata: points.map(point => point.quality),
      line: {color: FAMILY_COLORS[family] ?? getThemeColor("text"), dash: LINE_DASHES[indexInFamily % LINE_DASHES.length], width: 1.5},
      marker: {size: 8, symbol: MARKER_SYMBOLS[indexInFamily % MARKER_SYMBOLS.length]},
      hovertemplate: "%{text}<br>%{x:.3g}x, %{customdata:.3g}<extra></extra>",
    };
  });
  const xaxis = createLogAxis("speedup", allPoints.map(point => point.speedup));
  drawPlot("family-curves", traces, {xaxis, yaxis: scale.axis, showlegend: true});
}

function drawPrecision() {
  const variants = reportData.variants.filter(variant => Object.keys(variant.modules ?? {}).length).reverse();
  getElement("precision-section").hidden = !variants.length;
  if (!variants.length) return;
  const modules = sortNaturally(removeDuplicates(variants.flatMap(variant => Object.keys(variant.modules))));
  const stateRows = variants.map(variant => modules.map(name => variant.modules[name] ?? "float"));
  const usedStates = new Set(stateRows.flat());
  const canLabelModules = modules.length <= MAX_MODULE_LABELS;
  getElement("precision").style.height = `${6 + 1.5 * variants.length + (canLabelModules ? 8 : 0)}rem`;
  const traces = Object.entries(getModuleStateColors()).filter(([state]) => usedStates.has(state)).map(([state, color]) => ({
    type: "heatmap",
    name: state,
    showlegend: true,
    showscale: false,
    colorscale: [[0, color], [1, color]],
    ygap: 3,
    hoverongaps: false,
    x: modules.map(escapeHtml),
    y: variants.map(variant => escapeHtml(variant.name)),
    z: stateRows.map(row => row.map(moduleState => moduleState === state ? 1 : null)),
    hovertemplate: `%{y}<br>%{x}: ${state}<extra></extra>`,
  }));
  const xaxis = createModuleAxis(canLabelModules && !isNarrowViewport);
  drawPlot("precision", traces, {xaxis, yaxis: createCategoryAxis(), showlegend: true});
}

function drawSensitivity() {
  const key = getElement("sensitivity-metric").value;
  const isLoss = key === "loss";
  const groups = removeDuplicates(reportData.sensitivity.map(effect => effect.group));
  const options = removeDuplicates(reportData.sensitivity.map(effect => effect.option));
  const values = options.map(() => groups.map(() => null));
  for (const effect of reportData.sensitivity) values[options.indexOf(effect.option)][groups.indexOf(effect.group)] = effect[key];
  function getColorValue(value) {
    if (value === null) return null;
    return isLoss ? Math.log10(Math.max(value, MIN_LOG_VALUE)) : 100 * value;
  }
  const annotations = reportData.sensitive_modules.map((effect, index) => ({
    x: groups.indexOf(effect.group),
    y: options.indexOf(effect.option),
    text: String(index + 1),
    // The arrows differ in length, so that the labels of adjacent modules do not overlap.
    ax: 0,
    ay: 14 * (index - 2),
    arrowcolor: getThemeColor("text"),
    arrowwidth: 1,
    bgcolor: getThemeColor("background"),
    borderpad: 0,
  }));
  drawPlot("sensitivity", [{
    type: "heatmap",
    x: groups.map(escapeHtml),
    y: options.map(option => escapeHtml(option).replaceAll(" ", "<br>")),
    z: values.map(row => row.map(getColorValue)),
    customdata: values,
    colorscale: [[0, getThemeColor("surface")], [1, isLoss ? "#d9541a" : BLUE]],
    ygap: 3,
    hoverongaps: false,
    colorbar: {thickness: 10, ...(isLoss ? {tickprefix: "1e", dtick: 1} : {ticksuffix: "%"})},
    hovertemplate: "%{x}<br>%{customdata:.3g}<extra></extra>",
  }], {xaxis: createModuleAxis(false), yaxis: createCategoryAxis(), annotations});
}

function drawPredictedFront() {
  const losses = reportData.predicted_front.map(([loss]) => loss);
  const savings = reportData.predicted_front.map(([, saving]) => saving);
  drawPlot("predicted-front", [{x: savings, y: losses, mode: "lines", line: {color: GREY, dash: "dot"}}], {
    xaxis: createAxis("predicted time saved", "linear", {tickformat: ".0%"}),
    yaxis: createLogAxis("predicted loss", losses),
  });
}

function drawProgress() {
  drawPlot("progress", [{
    x: reportData.progress.map(trial => trial.minutes),
    y: reportData.progress.map(trial => trial.hypervolume_fraction),
    line: {shape: "hv", color: BLUE},
    text: reportData.progress.map(trial => escapeHtml(`${trial.name}, from ${trial.source}`)),
    mode: "lines+markers",
    hoverinfo: "text",
  }], {
    xaxis: createAxis("minutes in trials"),
    yaxis: createAxis("hypervolume", "linear", {tickformat: ".0%", rangemode: "tozero"}),
  });
}

function drawOverview() {
  if (reportData.curves.length) drawFamilyCurves();
  drawPrecision();
  if (reportData.sensitivity.length) drawSensitivity();
  if (reportData.predicted_front.length) drawPredictedFront();
  if (reportData.progress.length) drawProgress();
}

getElement("sensitivity-metric")?.addEventListener("change", drawSensitivity);
darkModeQuery.addEventListener("change", drawOverview);
drawOverview();
