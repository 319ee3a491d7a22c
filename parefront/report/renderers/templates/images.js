// Enlargeable images, and the gallery of the samples that several variants have in common.
const MAX_GALLERY_COLUMNS = 8;

const createImage = (content, alt) => Object.assign(renderOutput(content, content, true), {alt});

function enlargeImages(example, variantName) {
  const figures = [["original", example.original], [variantName, example.output]].map(([name, content]) =>
    createElement("figure", "", createElement("figcaption", "", name), createImage(content, `The image of ${name}`)));
  getElement("enlarged-images").replaceChildren(createElement("p", "note", example.prompt), createElement("div", "", ...figures));
  getElement("image-dialog").showModal();
}

// Return a button that shows the original's image or the variant's, and that enlarges both.
function createImageButton(example, variantName, isOriginal) {
  const image = isOriginal ?
    createImage(example.original, "Enlarge the image of the original") :
    createImage(example.output, `Enlarge the image of ${variantName}`);
  return Object.assign(createElement("button", "image-button", image), {onclick: () => enlargeImages(example, variantName)});
}

function createGalleryRow(name, contents) {
  const header = Object.assign(createElement("th", "", name), {scope: "row"});
  return createElement("tr", "", header, ...contents.map(content => createElement("td", "", content)));
}

function showGallery() {
  const images = reportData.variants.flatMap(({name, examples = []}) =>
    examples.filter(example => example.is_image).map(example => ({name, example})));
  // An example's id is the digest of its prompt and of the original's image, so it identifies the seed.
  const columns = [...Map.groupBy(images, image => image.example.id).values()]
    .filter(column => new Set(column.map(image => image.name)).size > 1)
    .sort((left, right) => right.length - left.length)
    .slice(0, MAX_GALLERY_COLUMNS);
  if (!columns.length) return;
  const names = [...new Set(columns.flat().map(image => image.name))];
  const variantRows = names.map(name => createGalleryRow(name, columns.map(column => {
    const image = column.find(candidate => candidate.name === name);
    return image ? createImageButton(image.example, name, false) : "";
  })));
  const originalRow = createGalleryRow("original", columns.map(([{name, example}]) => createImageButton(example, name, true)));
  getElement("gallery").append(createElement("tbody", "", originalRow, ...variantRows));
  getElement("gallery-section").hidden = false;
}

showGallery();
