// The tolerance control. It steps through the recommendations that report/tolerance.py computed.
const toleranceSlider = getElement("tolerance");
const initialStepIndex = reportData.tolerance_steps.findIndex(step => step.is_initial);

function showTolerance(index) {
  const {tolerance, recommended} = reportData.tolerance_steps[index];
  toleranceSlider.value = index;
  toleranceSlider.setAttribute("aria-valuetext", `${tolerance}: ${recommended ?? "no variant"}`);
  getElement("tolerance-value").textContent = tolerance;
}

function selectTolerance(index) {
  showTolerance(index);
  recommendedName = reportData.tolerance_steps[index].recommended;
  getElement("decision").replaceChildren(getElement(`decision-${index}`).content.cloneNode(true));
  markRecommendedRow();
  drawFront();
  showVariant(reportData.variants.find(variant => variant.name === recommendedName) ?? selectedVariant);
}

if (toleranceSlider) {
  toleranceSlider.oninput = () => selectTolerance(toleranceSlider.valueAsNumber);
  getElement("reset-tolerance").onclick = () => selectTolerance(initialStepIndex);
  showTolerance(initialStepIndex);
}
