// Saving a figure from the page, as PNG or SVG.

const PNG_SCALE = 3;

function saveBlob(blob, name) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}

const saveCanvas = (canvas, name) => canvas.toBlob((blob) => saveBlob(blob, `${name}.png`));

// The canvases in `views` as they lie on the page, under a title and over the legend's entries.
function saveDisplay(views, title, entries, theme, name) {
  const [box, margin, row, font] = [views.getBoundingClientRect(), 12, 22, "13px system-ui, sans-serif"];
  const canvas = document.createElement("canvas");
  const pen = Object.assign(canvas.getContext("2d"), { font });
  let [x, y] = [margin, box.height + 2.5 * row];
  const placed = entries.map((entry) => {
    const text = `${entry.label}: ${entry.total}${entry.remark && ` (${entry.remark})`}`;
    const width = 52 + pen.measureText(text).width;
    if (x > margin && x + width > box.width) [x, y] = [margin, y + row];
    x += width;
    return { ...entry, text, x: x - width, y };
  });
  [canvas.width, canvas.height] = [box.width, y + row].map((size) => Math.round(size * devicePixelRatio));
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.fillStyle = theme.background;
  pen.fillRect(0, 0, box.width + 1, y + row + 1);
  for (const view of views.children) {
    const { left, top, width, height } = view.getBoundingClientRect();
    pen.drawImage(view, left - box.left, top - box.top + 1.5 * row, width, height);
  }
  Object.assign(pen, { font: `600 ${font}`, fillStyle: theme.text, lineWidth: 3 });
  pen.fillText(title, margin, row, box.width - 2 * margin);
  pen.font = font;
  for (const entry of placed) {
    pen.strokeStyle = entry.colour;
    pen.setLineDash({ dotted: [3, 3], dashed: [8, 5], solid: [] }[entry.pattern]);
    pen.stroke(new Path2D(`M${entry.x} ${entry.y - 4}h22`));
    pen.fillText(entry.text, entry.x + 28, entry.y);
  }
  saveCanvas(canvas, name);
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
  saveCanvas(canvas, figure.dataset.name);
}

for (const button of document.querySelectorAll("figure button")) {
  button.onclick = () => saveChart(button.closest("figure"), button.value);
}
