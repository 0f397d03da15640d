// Saving a figure from the page, as PNG or SVG.

const PNG_SCALE = 3;

function saveBlob(blob, name) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}

function saveCanvases(canvases, name) {
  const joined = document.createElement("canvas");
  joined.width = canvases.reduce((sum, canvas) => sum + canvas.width, 0);
  joined.height = Math.max(...canvases.map((canvas) => canvas.height));
  let left = 0;
  for (const canvas of canvases) {
    joined.getContext("2d").drawImage(canvas, left, 0);
    left += canvas.width;
  }
  joined.toBlob((blob) => saveBlob(blob, `${name}.png`));
}

async function saveChart(figure, format) {
  const svg = figure.querySelector("svg");
  const blob = new Blob([new XMLSerializer().serializeToString(svg)], { type: "image/svg+xml" });
  if (format === "svg") return saveBlob(blob, `${figure.dataset.name}.svg`);
  const image = Object.assign(new Image(), { src: URL.createObjectURL(blob) });
  await image.decode();
  const canvas = document.createElement("canvas");
  [canvas.width, canvas.height] = [svg.viewBox.baseVal.width * PNG_SCALE, svg.viewBox.baseVal.height * PNG_SCALE];
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  URL.revokeObjectURL(image.src);
  saveCanvases([canvas], figure.dataset.name);
}

for (const button of document.querySelectorAll("figure button")) {
  button.onclick = () => saveChart(button.closest("figure"), button.value);
}
