// One projection of the event on a canvas, with axes, zoom and pan.
//
// A full event takes many animation frames to draw. So it is drawn bit by bit on a hidden canvas, and meanwhile the
// last finished picture is stretched to wherever the user has moved.

const MARGIN = { left: 54, right: 10, top: 10, bottom: 38 };
const SEGMENTS_A_FRAME = 12000;
const SEGMENTS_A_STROKE = 250; // One long path that crosses itself is far slower than many short ones.
const SETTLE_MILLISECONDS = 120;
const MOST_ZOOM = 5000;
// In pixels. A click takes the nearest line or hit within reach, and all but the urgent lines count as further away.
const REACH = 14;
const HANDICAP = { line: 4, hit: 5 };

function roundTicks(low, high, pixels) {
  const least = ((high - low) * 70) / pixels;
  const power = 10 ** Math.floor(Math.log10(least));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((each) => each >= least);
  const ticks = [];
  for (let count = Math.ceil(low / step); count * step <= high; count++) ticks.push(+(count * step).toPrecision(10));
  return ticks;
}

class View {
  // `projection` has the hits' coordinates `u` and `v`, their `labels`, the `bounds` that hold them all, and the
  // `focus` that the zoom button heads for.
  constructor(canvas, projection, theme, { onPick, onUndoPick, onProgress }) {
    Object.assign(this, { canvas, theme, onProgress }, projection);
    this.scene = null;
    this.picture = null;
    this.job = null;
    this.selection = null;
    this.home();
    this.listen(onPick, onUndoPick);
    new ResizeObserver(() => this.moved()).observe(canvas);
  }

  home() {
    const [u0, u1, v0, v1] = this.bounds;
    this.centre = [(u0 + u1) / 2, (v0 + v1) / 2];
    this.zoom = 1;
    this.moved();
  }

  // From millimetres to the plot area's pixels: x = left + u * su, and y = top - v * sv.
  mapping() {
    const width = Math.max(this.canvas.clientWidth - MARGIN.left - MARGIN.right, 1);
    const height = Math.max(this.canvas.clientHeight - MARGIN.top - MARGIN.bottom, 1);
    const [u0, u1, v0, v1] = this.bounds;
    let [su, sv] = [(this.zoom * width) / (u1 - u0), (this.zoom * height) / (v1 - v0)];
    if (this.square) su = sv = Math.min(su, sv);
    return { width, height, su, sv, left: width / 2 - this.centre[0] * su, top: height / 2 + this.centre[1] * sv };
  }

  // `at` stays where it is; it is in pixels from the plot area's centre.
  zoomBy(factor, at = [0, 0]) {
    const { su, sv } = this.mapping();
    const zoom = Math.min(Math.max(this.zoom * factor, 1), MOST_ZOOM);
    const shift = 1 - this.zoom / zoom;
    this.centre = [this.centre[0] + (shift * at[0]) / su, this.centre[1] - (shift * at[1]) / sv];
    this.zoom = zoom;
    if (factor < 1) this.keepInBounds();
    this.moved();
  }

  // The focus stays where it is, unless the user has moved away from it.
  zoomIn() {
    const [[x, y], { width, height }] = [this.pixels(...this.focus), this.mapping()];
    this.zoomBy(2, this.isInView(x, y) ? [x - width / 2, y - height / 2] : [0, 0]);
  }

  // At a zoom of 1, this leaves only the view that the page opened with.
  keepInBounds() {
    this.centre = this.centre.map((value, axis) => {
      const [low, high] = this.bounds.slice(2 * axis);
      const slack = ((high - low) / 2) * (1 - 1 / this.zoom);
      return Math.min(Math.max(value, (low + high) / 2 - slack), (low + high) / 2 + slack);
    });
  }

  bringIntoView(hits) {
    if (![...hits].some((hit) => this.isInView(...this.pixels(this.u[hit], this.v[hit])))) this.home();
  }

  pixels(u, v) {
    const { su, sv, left, top } = this.mapping();
    return [left + u * su, top - v * sv];
  }

  isInView(x, y) {
    const { width, height } = this.mapping();
    return x > -1 && x < width + 1 && y > -1 && y < height + 1;
  }

  listen(onPick, onUndoPick) {
    const { canvas } = this;
    const place = (pointer) => [pointer.offsetX - MARGIN.left, pointer.offsetY - MARGIN.top];
    const zoomAt = (pointer, factor) => {
      const [[x, y], { width, height }] = [place(pointer), this.mapping()];
      this.zoomBy(factor, [x - width / 2, y - height / 2]);
    };
    let [drag, dragged] = [null, false];
    canvas.addEventListener("wheel", (wheel) => {
      if (this.zoom === 1 && wheel.deltaY > 0) return; // Or scrolling down the page would get stuck here.
      wheel.preventDefault();
      zoomAt(wheel, Math.exp(-Math.max(-1, Math.min(1, wheel.deltaY * (wheel.deltaMode ? 0.08 : 0.0025)))));
    });
    canvas.addEventListener("dblclick", () => this.home());
    canvas.addEventListener("pointerdown", (pointer) => {
      if (pointer.button !== 0) return;
      [drag, dragged] = [{ from: place(pointer), centre: this.centre }, false];
      canvas.setPointerCapture(pointer.pointerId);
    });
    canvas.addEventListener("pointermove", (pointer) => {
      if (!drag) return;
      const [dx, dy] = place(pointer).map((value, axis) => value - drag.from[axis]);
      dragged ||= Math.hypot(dx, dy) > 3;
      if (!dragged) return;
      const { su, sv } = this.mapping();
      this.centre = [drag.centre[0] - dx / su, drag.centre[1] + dy / sv];
      this.moved();
    });
    canvas.addEventListener("lostpointercapture", () => (drag = null));
    // The first click of a double-click cannot be told from a single one, so the second takes it back.
    canvas.addEventListener("click", (click) => {
      if (click.detail === 2) onUndoPick();
      else if (click.detail < 2 && !dragged) onPick(this.nearest(...place(click)));
    });
  }

  // What a click means: a `hit` and, if it was on a line, that `line` of a `layer`. Null if nothing is within reach.
  nearest(x, y) {
    if (!this.isInView(x, y)) return null;
    const { su, sv, left, top } = this.mapping();
    const [dx, dy] = [this.u.map((u) => left + u * su - x), this.v.map((v) => top - v * sv - y)];
    let [nearest, least] = [null, REACH];
    for (const { layer, style, segments, owners } of [...(this.selection?.lines ?? []), ...this.scene.lines]) {
      for (let at = 0; at < segments.length; at += 2) {
        const [a, b] = [segments[at], segments[at + 1]];
        const [alongX, alongY] = [dx[b] - dx[a], dy[b] - dy[a]];
        const share = Math.min(Math.max(-(dx[a] * alongX + dy[a] * alongY) / (alongX ** 2 + alongY ** 2) || 0, 0), 1);
        const distance = Math.hypot(dx[a] + share * alongX, dy[a] + share * alongY) + (style.urgent ? 0 : HANDICAP.line);
        if (distance < least) [nearest, least] = [{ hit: share < 0.5 ? a : b, layer, line: owners[at / 2] }, distance];
      }
    }
    for (const hit of this.scene.hits) {
      const distance = Math.hypot(dx[hit], dy[hit]) + HANDICAP.hit;
      if (distance < least) [nearest, least] = [{ hit }, distance];
    }
    return nearest;
  }

  // A scene has `hits`, and `lines`: each a `style`, and `segments` as pairs of hits.
  show(scene) {
    this.scene = scene;
    this.redraw(0);
  }

  select(selection) {
    this.selection = selection;
    this.paint();
  }

  moved() {
    this.canvas.dataset.view = [this.zoom, ...this.centre].join(" ");
    if (!this.scene) return;
    this.paint();
    this.redraw(SETTLE_MILLISECONDS);
  }

  redraw(delay) {
    const job = (this.job = this.drawing());
    const advance = () => {
      if (job !== this.job) return;
      if (!job.next().done) return requestAnimationFrame(advance);
      this.job = null;
      this.paint();
      this.onProgress();
    };
    setTimeout(advance, delay);
    this.onProgress();
  }

  *drawing() {
    const mapping = this.mapping();
    const { width, height, su, sv, left, top } = mapping;
    const canvas = document.createElement("canvas");
    [canvas.width, canvas.height] = [width, height].map((size) => Math.ceil(size * devicePixelRatio));
    const pen = canvas.getContext("2d");
    pen.scale(canvas.width / width, canvas.height / height);
    const x = Float64Array.from(this.u, (u) => left + u * su);
    const y = Float64Array.from(this.v, (v) => top - v * sv);
    // Two hits that share a bit are beyond the same side, and so is all of a line between them.
    const beyond = Uint8Array.from(x, (_, i) => (x[i] < 0) | ((x[i] > width) << 1) | ((y[i] < 0) << 2) | ((y[i] > height) << 3));

    const hits = this.scene.hits.filter((hit) => !beyond[hit]);
    const dot = hits.length > 20000 ? 1 : hits.length > 2000 ? 1.5 : 3;
    pen.fillStyle = this.theme.hits;
    for (let at = 0; at < hits.length; at++) {
      pen.fillRect(x[hits[at]] - dot / 2, y[hits[at]] - dot / 2, dot, dot);
      if ((at + 1) % (3 * SEGMENTS_A_FRAME) === 0) yield;
    }

    for (const { style, segments } of this.scene.lines) {
      const starts = [];
      for (let at = 0; at < segments.length; at += 2) if (!(beyond[segments[at]] & beyond[segments[at + 1]])) starts.push(at);
      pen.strokeStyle = style.colour;
      pen.lineWidth = starts.length > 3000 ? Math.min(style.width, 1) : style.width;
      pen.globalAlpha = style.opacity * Math.min(1, Math.sqrt(this.theme.crowd / starts.length));
      pen.setLineDash(style.dashed ? [5, 3] : []);
      for (let first = 0; first < starts.length; first += SEGMENTS_A_STROKE) {
        pen.beginPath();
        for (const at of starts.slice(first, first + SEGMENTS_A_STROKE)) {
          pen.moveTo(x[segments[at]], y[segments[at]]);
          pen.lineTo(x[segments[at + 1]], y[segments[at + 1]]);
        }
        pen.stroke();
        if ((first + SEGMENTS_A_STROKE) % SEGMENTS_A_FRAME === 0) yield;
      }
    }
    this.picture = { canvas, ...mapping };
  }

  paint() {
    const { canvas, picture } = this;
    const mapping = this.mapping();
    const { width, height, su, sv, left, top } = mapping;
    [canvas.width, canvas.height] = [canvas.clientWidth, canvas.clientHeight].map((size) => Math.round(size * devicePixelRatio));
    const pen = canvas.getContext("2d");
    pen.fillStyle = this.theme.background;
    pen.fillRect(0, 0, canvas.width, canvas.height);
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.translate(MARGIN.left, MARGIN.top);
    this.paintAxes(pen, mapping);
    pen.beginPath();
    pen.rect(0, 0, width, height);
    pen.clip();
    if (picture) {
      const [ku, kv] = [su / picture.su, sv / picture.sv];
      pen.globalAlpha = this.selection ? 0.45 : 1;
      pen.drawImage(picture.canvas, left - picture.left * ku, top - picture.top * kv, picture.width * ku, picture.height * kv);
      pen.globalAlpha = 1;
    }
    if (this.selection) this.paintSelection(pen, (hit) => [left + this.u[hit] * su, top - this.v[hit] * sv]);
  }

  paintAxes(pen, { width, height, su, sv, left, top }) {
    const text = (value) => String(value).replace("-", "−");
    Object.assign(pen, { font: "11px system-ui, sans-serif", fillStyle: this.theme.text, strokeStyle: this.theme.frame });
    pen.strokeRect(-0.5, -0.5, width + 1, height + 1);
    pen.textAlign = "center";
    for (const u of roundTicks(-left / su, (width - left) / su, width)) {
      pen.fillRect(left + u * su, height, 1, 4);
      pen.fillText(text(u), left + u * su, height + 16);
    }
    pen.fillText(this.labels[0], width / 2, height + 32);
    pen.textAlign = "right";
    for (const v of roundTicks((top - height) / sv, top / sv, height)) {
      pen.fillRect(-4, top - v * sv, 4, 1);
      pen.fillText(text(v), -7, top - v * sv + 4);
    }
    pen.save();
    pen.textAlign = "center";
    pen.rotate(-Math.PI / 2);
    pen.fillText(this.labels[1], -height / 2, 12 - MARGIN.left);
    pen.restore();
  }

  paintSelection(pen, place) {
    for (const { style, segments } of this.selection.lines) {
      Object.assign(pen, { strokeStyle: style.colour, lineWidth: style.width + 1 });
      pen.setLineDash(style.dashed ? [5, 3] : []);
      pen.beginPath();
      segments.forEach((hit, at) => (at % 2 ? pen.lineTo(...place(hit)) : pen.moveTo(...place(hit))));
      pen.stroke();
    }
    Object.assign(pen, { strokeStyle: "white", lineWidth: 1.2 });
    pen.setLineDash([]);
    for (const hit of this.selection.hits) {
      pen.beginPath();
      pen.arc(...place(hit), 4, 0, 2 * Math.PI);
      pen.stroke();
    }
  }
}
