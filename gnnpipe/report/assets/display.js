// The event display's controls: the stage, the layers, the filters, and the hit that was picked.

const byId = (id) => document.getElementById(id);
const counted = (count) => count.toLocaleString("en-US");

function element(name, properties, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children); // Strings are appended as text.
  return made;
}

// A layer's lines are paths that begin at `starts`, or else pairs.
const lineCount = (layer) => (layer.starts ? layer.starts.length - 1 : layer.nodes.length / 2);
const lineStart = (layer, line) => (layer.starts ? layer.starts[line] : 2 * line);
const lineHits = (layer, line) => layer.nodes.subarray(lineStart(layer, line), lineStart(layer, line + 1));

class Display {
  constructor(event) {
    this.event = event;
    const { x, y, z } = event.hits;
    this.r = x.map((_, hit) => Math.hypot(x[hit], y[hit]));
    this.eta = z.map((_, hit) => Math.asinh(z[hit] / this.r[hit]));
    this.hidden = new Set(Object.keys(event.styles).filter((role) => event.styles[role].hidden));
    this.picked = -1;

    const [rMax, zMin, zMax] = event.extent;
    const projections = {
      xy: { u: x, v: y, labels: ["x [mm]", "y [mm]"], bounds: [-rMax, rMax, -rMax, rMax], square: true },
      zr: { u: z, v: this.r, labels: ["z [mm]", "r [mm]"], bounds: [zMin, zMax, 0, rMax], square: false },
    };
    const listeners = { onPick: (hit) => this.pick(hit), onProgress: () => this.showProgress() };
    this.views = Object.entries(projections).map(([id, each]) => new View(byId(id), each, event.theme, listeners));
    this.wireControls();
    this.goTo(event.frames.length - 1);
  }

  wireControls() {
    const { event, views } = this;
    byId("stage").append(...event.frames.map((frame) => element("option", {}, frame.title)));
    byId("stage-slider").max = event.frames.length - 1;
    byId("stage").onchange = ({ target }) => this.goTo(target.selectedIndex);
    byId("stage-slider").oninput = ({ target }) => this.goTo(target.valueAsNumber);
    byId("previous").onclick = () => this.goTo(this.at - 1);
    byId("next").onclick = () => this.goTo(this.at + 1);
    byId("min-pt").append(...event.pt_choices.map((pt) => element("option", { value: pt }, pt ? `above ${pt} GeV` : "all")));
    byId("min-pt").value = event.min_pt;
    byId("min-pt").parentElement.hidden = event.pt_choices.length < 2;
    byId("min-pt").onchange = byId("max-eta").onchange = () => this.goTo(this.at);
    byId("zoom-in").onclick = () => views.forEach((view) => view.zoomBy(2));
    byId("zoom-out").onclick = () => views.forEach((view) => view.zoomBy(0.5));
    byId("home").onclick = () => {
      views.forEach((view) => view.home());
      this.pick(-1);
    };
    byId("save-view").onclick = () => saveCanvases(views.map((view) => view.canvas), event.name);
  }

  showProgress() {
    byId("display").dataset.state = this.views?.some((view) => view.job) ? "drawing" : "ready";
  }

  goTo(at) {
    const { frames, styles } = this.event;
    this.at = byId("stage").selectedIndex = byId("stage-slider").value = at;
    byId("previous").disabled = at === 0;
    byId("next").disabled = at === frames.length - 1;

    const [minPt, maxEta] = [Number(byId("min-pt").value), Number(byId("max-eta").value)];
    const inEta = (hit) => !(Math.abs(this.eta[hit]) > maxEta);
    const hits = Int32Array.from(this.r.keys()).filter(inEta);
    const entries = [this.legendEntry("hits", "hits", this.r.length, hits.length)];
    const lines = [];
    for (const layer of frames[at].layers) {
      // A line whose pT is not known passes.
      const wanted = (line) => !(layer.pt?.[line] < minPt) && inEta(layer.nodes[lineStart(layer, line + 1) - 1]);
      const { segments, count } = this.segmentsOf(layer, wanted);
      entries.push(this.legendEntry(layer.role, layer.label, layer.total, count, lineCount(layer)));
      if (!this.hidden.has(layer.role)) lines.push({ style: styles[layer.role], segments });
    }
    byId("legend").replaceChildren(...entries);
    for (const view of this.views) view.show({ hits: this.hidden.has("hits") ? [] : hits, lines });
    this.pick(this.picked);
  }

  segmentsOf(layer, wanted) {
    const segments = new Int32Array(2 * layer.nodes.length);
    let [filled, count] = [0, 0];
    for (let line = 0; line < lineCount(layer); line++) {
      if (!wanted(line)) continue;
      count++;
      for (let at = lineStart(layer, line) + 1; at < lineStart(layer, line + 1); at++) {
        segments[filled++] = layer.nodes[at - 1];
        segments[filled++] = layer.nodes[at];
      }
    }
    return { segments: segments.subarray(0, filled), count };
  }

  legendEntry(role, label, total, shown, stored = total) {
    const style = this.event.styles[role] ?? { colour: this.event.theme.hits };
    const box = element("input", { type: "checkbox", checked: !this.hidden.has(role) });
    box.onchange = () => {
      this.hidden[box.checked ? "delete" : "add"](role);
      this.goTo(this.at);
      document.querySelector(`#legend [data-role="${role}"] input`).focus();
    };
    const swatch = element("span", { className: "swatch" });
    swatch.style.borderTop = `3px ${role === "hits" ? "dotted" : style.dashed ? "dashed" : "solid"} ${style.colour}`;
    const remarks = [stored < total && `a sample of ${counted(stored)}`, shown < stored && `${counted(shown)} shown`];
    const remark = element("small", {}, remarks.filter(Boolean).join(", "));
    const entry = element("label", {}, box, swatch, `${label} `, element("b", {}, counted(total)), " ", remark);
    entry.dataset.role = role;
    return entry;
  }

  // Marks the hit's particle, or with no truth its track, and all of this stage's lines that touch those hits.
  pick(hit) {
    this.picked = hit;
    const { event } = this;
    if (hit < 0) {
      byId("picked").replaceChildren("Scroll to zoom, drag to pan, double-click to reset. Click a hit to follow it through the stages.");
      return this.views.forEach((view) => view.select(null));
    }
    const particle = event.particles?.of_hit[hit] ?? -1;
    const track = this.trackOf(hit, this.at);
    const isParticles = (other) => event.particles.of_hit[other] === particle;
    const relatives = particle >= 0 ? [...this.r.keys()].filter(isParticles) : this.trackOf(hit, Infinity)?.hits;
    const hits = new Set(relatives ?? [hit]);
    const lines = event.frames[this.at].layers.map((layer) => ({
      style: event.styles[layer.role],
      ...this.segmentsOf(layer, (line) => lineHits(layer, line).some((other) => hits.has(other))),
    }));
    for (const view of this.views) view.select({ hits, lines });

    const facts = [`Hit ${event.hits.id[hit]}: r ${this.r[hit].toFixed(1)} mm, z ${event.hits.z[hit].toFixed(1)} mm.`];
    if (particle >= 0) {
      const { id, pt, eta } = event.particles;
      const motion = Number.isNaN(pt[particle]) ? "" : `pT ${pt[particle].toPrecision(3)} GeV, η ${eta[particle].toFixed(2)}, `;
      facts.push(`Particle ${id[particle]}: ${motion}${hits.size} hits.`);
    } else if (event.particles) {
      facts.push("It is noise, or unlabelled.");
    }
    facts.push(track ? `Track ${track.id}: ${track.hits.length} hits (${track.label}).` : "It is on no track at this stage.");
    const subject = particle >= 0 ? `--particle ${event.particles.id[particle]}` : `--hit ${event.hits.id[hit]}`;
    byId("picked").replaceChildren(`${facts.join(" ")} `, element("code", {}, `${event.explain} ${subject}`));
  }

  // While a later pass works on edges, the tracks are those of the last stage that made any.
  trackOf(hit, stage) {
    const tracks = this.event.frames.slice(0, stage + 1).map((frame) => frame.layers.filter((each) => each.track_id));
    for (const layer of tracks.findLast((layers) => layers.length) ?? []) {
      const at = layer.nodes.indexOf(hit);
      if (at < 0) continue;
      const line = layer.starts.findIndex((start) => start > at) - 1;
      return { id: layer.track_id[line], hits: lineHits(layer, line), label: layer.label };
    }
    return null;
  }
}

if (byId("event-data")) {
  unpackEvent(byId("event-data").textContent)
    .then((event) => new Display(event))
    .catch((error) => {
      byId("picked").textContent = `The event cannot be shown in this browser: ${error}`;
      throw error;
    });
}
