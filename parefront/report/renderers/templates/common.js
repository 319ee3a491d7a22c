// Helpers for the DOM and for Plotly. `reportData` is defined in report.html.
const BLUE = "#3580ec";
const ORANGE = "#e07b00";
const GREEN = "#1b9a63";
const PURPLE = "#9d66d6";
const GREY = "#8a94a3";
const MIN_LOG_VALUE = 1e-7;
const isNarrowViewport = innerWidth < 600;

const ANNOUNCEMENT_MS = 2500;
const darkModeQuery = matchMedia("(prefers-color-scheme: dark)");
let recommendedName = reportData.recommended;  // The tolerance control changes it.

const getElement = id => document.getElementById(id);

// Return a color of the current color scheme, which style.css defines.
const getThemeColor = name => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

function downloadFile(fileName, text, type) {
  const href = URL.createObjectURL(new Blob([text], {type}));
  Object.assign(createElement("a", ""), {href, download: fileName}).click();
}

let announcementTimer;

function showAnnouncement(text) {
  getElement("announcement").textContent = text;
  clearTimeout(announcementTimer);
  announcementTimer = setTimeout(() => getElement("announcement").replaceChildren(), ANNOUNCEMENT_MS);
}

async function copyText(element) {
  try {
    await navigator.clipboard.writeText(element.textContent);
    showAnnouncement("Copied.");
  } catch {
    getSelection().selectAllChildren(element);
    showAnnouncement("The clipboard is unavailable. The text is selected for you to copy.");
  }
}

document.addEventListener("click", ({target}) => {
  if (target.dataset?.copy) copyText(getElement(target.dataset.copy));
});

// Plotly interprets some HTML tags in its labels.
const escapeHtml = text => String(text).replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");

function createElement(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), {className});
  element.append(...children);
  return element;
}

function createAxis(title, type = "linear", overrides = {}) {
  return {title: {text: escapeHtml(title)}, type, zeroline: false, automargin: true, exponentformat: "none", ...overrides};
}

// Return a logarithmic axis with decimal tick labels at 1, 2 and 5 times each power of ten.
function createLogAxis(title, values) {
  const positiveValues = values.filter(value => value > 0);
  const rangeRatio = Math.max(...positiveValues) / Math.min(...positiveValues);
  if (rangeRatio < 4 || !positiveValues.length) return createAxis(title, "log");
  const exponents = Array.from({length: 20}, (_, index) => index - 10);
  const mantissas = rangeRatio > 1000 ? [1] : [1, 2, 5];
  const tickvals = exponents.flatMap(exponent => mantissas.map(mantissa => Number(`${mantissa}e${exponent}`)));
  const ticktext = tickvals.map(value => value < 1e-3 ? value.toExponential() : String(value));
  return createAxis(title, "log", {tickvals, ticktext});
}

function drawPlot(id, traces, layout) {
  const defaultLayout = {
    margin: {t: 10, r: 10, l: 10, b: 10},
    hovermode: "closest",
    legend: {orientation: "h", y: 1, yanchor: "bottom"},
    font: {family: "system-ui, sans-serif", color: getThemeColor("text")},
    paper_bgcolor: getThemeColor("background"),
    plot_bgcolor: getThemeColor("background"),
    dragmode: isNarrowViewport ? false : "zoom",  // On a phone, a drag scrolls the page.
  };
  const axisColors = {gridcolor: getThemeColor("grid"), zerolinecolor: getThemeColor("muted")};
  defaultLayout.template = {layout: {xaxis: axisColors, yaxis: axisColors}};
  return Plotly.react(id, traces, {...defaultLayout, ...layout}, {responsive: true, displayModeBar: false});
}

// Return the axis for `metric`, and a function that clamps a value to it. The original's PSNR is infinite and its KL
// is zero. Either would compress all other points, so it is clamped to the edge of the plot.
function createScale(metric, values) {
  const positiveValues = values.filter(value => value > MIN_LOG_VALUE);
  if (metric.startsWith("kl") && positiveValues.length) {
    const minValue = Math.min(...positiveValues) / 3;
    const axis = createLogAxis(`${metric} (0 is drawn at the edge)`, [minValue, ...positiveValues]);
    return {clamp: value => Math.max(value, minValue), axis};
  }
  const uncappedValues = values.filter(value => value < 99);
  if (metric.startsWith("psnr") && uncappedValues.length) {
    const maxValue = Math.max(...uncappedValues) + 5;
    return {clamp: value => Math.min(value, maxValue), axis: createAxis(`${metric} (100 is drawn at the edge)`)};
  }
  const axis = reportData.log_axis_metrics.includes(metric) ? createLogAxis(metric, values) : createAxis(metric);
  return {clamp: value => value, axis};
}

// Return the element for one output. In text, the first word that differs from `reference` is highlighted.
function renderOutput(content, reference, isImage) {
  if (isImage) return Object.assign(createElement("img", ""), {src: `data:image/png;base64,${content}`, alt: "A sample"});
  let prefixLength = 0;
  while (prefixLength < content.length && content[prefixLength] === reference[prefixLength]) prefixLength++;
  const suffix = content.slice(prefixLength);
  const [divergentWord] = suffix.match(/^\s*\S*/);
  const highlight = divergentWord ? createElement("mark", "", divergentWord) : "";
  return createElement("div", "text", content.slice(0, prefixLength), highlight, suffix.slice(divergentWord.length));
}
