// The details of the selected variant.
const formatPercent = fraction => `${Math.round(100 * fraction)}%`;

function formatPreference([metric, [winRate, tieRate, lossRate]]) {
  return `By ${metric} it beats the original on ${formatPercent(winRate)} of the samples, ` +
    `ties on ${formatPercent(tieRate)} and loses on ${formatPercent(lossRate)}.`;
}

function renderExample(example, variantName) {
  const title = createElement("b", "", `${example.label}, ${example.metric} ${example.score.toPrecision(3)} `);
  const outputs = example.is_image ?
    [createImageButton(example, variantName, true), createImageButton(example, variantName, false)] :
    [renderOutput(example.original, example.output, false), renderOutput(example.output, example.original, false)];
  const pair = createElement("div", "pair", createElement("small", "", "original"), createElement("small", "", variantName), ...outputs);
  return createElement("div", "example", createElement("p", "note", title, example.prompt), pair);
}

function drawAttribution(attribution) {
  const parts = Object.entries(attribution.parts).reverse().map(([name, [speedup, loss]]) => ({name, speedup, loss}));
  const createBars = (name, key, color) => ({
    type: "bar",
    orientation: "h",
    name,
    marker: {color},
    y: parts.map(part => escapeHtml(part.name)),
    x: parts.map(part => part[key]),
    text: parts.map(part => formatPercent(part[key])),
    textposition: "auto",
    cliponaxis: false,
    hoverinfo: "skip",
  });
  getElement("interactions").textContent = attribution.interactions.join(" ");
  drawPlot("attribution",
    [createBars("fraction of the loss", "loss", ORANGE), createBars("fraction of the speed-up", "speedup", BLUE)],
    {xaxis: createAxis("", "linear", {tickformat: ".0%", zeroline: true}), yaxis: {automargin: true, ticksuffix: "      "}});
}

let selectedVariant;

function showVariant(variant) {
  selectedVariant = variant;
  for (const key of ["name", "recipe", "command"]) getElement(key).textContent = variant[key];
  for (const key of ["recipe", "command"]) getElement(`${key}-section`).hidden = !variant[key];
  getElement("notes").textContent = variant.notes.join(" ");
  getElement("preference").textContent = Object.entries(variant.preference ?? {}).map(formatPreference).join(" ");

  const examples = variant.examples ?? [];
  getElement("examples-section").hidden = !examples.length;
  getElement("examples").replaceChildren(...examples.map(example => renderExample(example, variant.name)));

  getElement("attribution-section").hidden = !variant.attribution;
  if (variant.attribution) drawAttribution(variant.attribution);
}

function selectVariant(index) {
  showVariant(reportData.variants[index]);
  getElement("name").focus({preventScroll: true});
  getElement("variant").scrollIntoView();
}

getElement("download-recipe").onclick = () =>
  downloadFile(`${selectedVariant.name.replace(/[^\p{L}\p{N}_-]+/gu, "_")}.yaml`, selectedVariant.recipe, "application/yaml");
darkModeQuery.addEventListener("change", () => showVariant(selectedVariant));
showVariant(reportData.variants.find(variant => variant.name === recommendedName) ?? reportData.variants[0]);
