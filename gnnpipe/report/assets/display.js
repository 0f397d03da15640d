// The event display's controls: the stage, the layers, the filters, and the list of lost particles.

const byId = (id) => document.getElementById(id);
const counted = (count) => count.toLocaleString("en-US");

const HELP = "Scroll to zoom, drag to pan, double-click to reset. Click a line or a hit to follow it through the stages.";

class Display {
  constructor(event) {
    this.event = event;
    this.hidden = new Set(Object.keys(event.styles).filter((role) => event.styles[role].hidden));
    this.picker = new Picker(event);
    this.picked = this.pickedBefore = null;

    const listeners = {
      onPick: (clicked) => {
        this.pickedBefore = this.picked;
        this.pick(clicked && this.picker.fromClick(clicked, this.at));
      },
      onUndoPick: () => this.pick(this.pickedBefore),
      onProgress: () => this.showProgress(),
    };
    this.views = event.views.map(({ across, up, ...projection }) => {
      const canvas = element("canvas", { id: across + up, role: "img", ariaLabel: `The event in ${across} and ${up}` });
      byId("views").append(canvas);
      const axes = { u: event.coordinates[across], v: event.coordinates[up], labels: [`${across} [mm]`, `${up} [mm]`] };
      return new View(canvas, { ...projection, ...axes }, event.theme, listeners);
    });
    this.wireControls();
    this.listFailures();
    this.goTo(event.scenes.length - 1);
  }

  wireControls() {
    const { event, views } = this;
    byId("stage").append(...event.scenes.map((scene) => element("option", {}, scene.title)));
    byId("stage-slider").max = event.scenes.length - 1;
    byId("stage").onchange = ({ target }) => this.goTo(target.selectedIndex);
    byId("stage-slider").oninput = ({ target }) => this.goTo(target.valueAsNumber);
    byId("previous").onclick = () => this.goTo(this.at - 1);
    byId("next").onclick = () => this.goTo(this.at + 1);
    byId("min-pt").append(...event.pt_choices.map((pt) => element("option", { value: pt }, pt ? `above ${pt} GeV` : "all")));
    byId("min-pt").value = event.min_pt;
    byId("min-pt").parentElement.hidden = event.pt_choices.length < 2;
    byId("max-eta").append(element("option", { value: Infinity }, "all"));
    byId("max-eta").append(...event.eta_choices.map((eta) => element("option", { value: eta }, `below ${eta}`)));
    byId("max-eta").parentElement.hidden = !event.eta_choices.length;
    byId("min-pt").onchange = byId("max-eta").onchange = () => this.goTo(this.at);
    byId("zoom-in").onclick = () => views.forEach((view) => view.zoomIn());
    byId("zoom-out").onclick = () => views.forEach((view) => view.zoomBy(0.5));
    byId("home").onclick = () => {
      views.forEach((view) => view.home());
      this.pick(null);
    };
    byId("save-view").onclick = () => {
      const title = `${event.name}, stage: ${event.scenes[this.at].title}${this.cutsText()}`;
      saveDisplay(byId("views"), title, this.entries.filter((entry) => !this.hidden.has(entry.role)), event.theme, event.name);
    };
  }

  cutsText() {
    const cuts = [["pT", byId("min-pt")], ["|η|", byId("max-eta")]].filter(([, list]) => list.selectedIndex > 0);
    return cuts.map(([name, list]) => `; ${name} ${list.selectedOptions[0].text}`).join("");
  }

  listFailures() {
    const list = byId("failures");
    this.failures = [];
    for (const [title, entries] of Object.entries(this.picker.failures())) {
      if (!entries.length) continue;
      const group = element("optgroup", { label: `${title} (${counted(entries.length)})` });
      for (const [text, pick] of entries) {
        group.append(element("option", { title: text }, text));
        this.failures.push(pick);
      }
      list.append(group);
    }
    list.hidden = !this.failures.length;
    list.onchange = () => {
      this.pick(this.failures[list.selectedIndex]);
      for (const view of this.views) view.bringIntoView(this.picker.hitsOf(this.picked));
    };
  }

  showProgress() {
    byId("display").dataset.state = this.views?.some((view) => view.job) ? "drawing" : "ready";
  }

  goTo(at) {
    const { scenes } = this.event;
    this.at = byId("stage").selectedIndex = byId("stage-slider").value = at;
    byId("previous").disabled = at === 0;
    byId("next").disabled = at === scenes.length - 1;

    const [minPt, maxEta] = [Number(byId("min-pt").value), Number(byId("max-eta").value)];
    const { r, z } = this.event.coordinates;
    const inEta = (hit) => maxEta === Infinity || !(Math.abs(Math.asinh(z[hit] / r[hit])) > maxEta);
    const hits = Int32Array.from(this.event.hit_id.keys()).filter(inEta);
    this.entries = [this.entry("hits", "hits", this.event.hit_id.length, hits.length)];
    const lines = [];
    for (const layer of scenes[at].layers) {
      const outerEnd = (line) => {
        const [first, last] = [layer.nodes[lineStart(layer, line)], layer.nodes[lineStart(layer, line + 1) - 1]];
        return r?.[first] > r?.[last] ? first : last;
      };
      // A line whose pT is not known passes.
      const drawn = this.segmentsOf(layer, (line) => !(layer.pt?.[line] < minPt) && inEta(outerEnd(line)));
      this.entries.push(this.entry(layer.role, layer.label, layer.total, drawn.count, lineCount(layer)));
      if (!this.hidden.has(layer.role)) lines.push(drawn);
    }
    byId("legend").replaceChildren(...this.entries.map((entry) => this.legendLabel(entry)));
    for (const view of this.views) view.show({ hits: this.hidden.has("hits") ? [] : hits, lines });
    this.pick(this.picked);
  }

  // The wanted lines of a layer as pairs of hits. `owners` has the line of each pair.
  segmentsOf(layer, wanted) {
    const [segments, owners] = [new Int32Array(2 * layer.nodes.length), new Int32Array(layer.nodes.length)];
    let [filled, count] = [0, 0];
    for (let line = 0; line < lineCount(layer); line++) {
      if (!wanted(line)) continue;
      count++;
      for (let at = lineStart(layer, line) + 1; at < lineStart(layer, line + 1); at++) {
        owners[filled / 2] = line;
        segments[filled++] = layer.nodes[at - 1];
        segments[filled++] = layer.nodes[at];
      }
    }
    return { layer, style: this.event.styles[layer.role], segments: segments.subarray(0, filled), owners, count };
  }

  entry(role, label, total, shown, stored = total) {
    const { colour, dashed } = this.event.styles[role] ?? { colour: this.event.theme.hits };
    const remarks = [stored < total && `a sample of ${counted(stored)}`, shown < stored && `${counted(shown)} shown`];
    const pattern = role === "hits" ? "dotted" : dashed ? "dashed" : "solid";
    return { role, label, colour, pattern, total: counted(total), remark: remarks.filter(Boolean).join(", ") };
  }

  legendLabel({ role, label, colour, pattern, total, remark }) {
    const box = element("input", { type: "checkbox", checked: !this.hidden.has(role) });
    box.onchange = () => {
      this.hidden[box.checked ? "delete" : "add"](role);
      this.goTo(this.at);
      document.querySelector(`#legend [data-role="${role}"] input`).focus();
    };
    const swatch = element("span", { className: "swatch" });
    swatch.style.borderTop = `3px ${pattern} ${colour}`;
    const made = element("label", {}, box, swatch, `${label} `, element("b", {}, total), " ", element("small", {}, remark));
    made.dataset.role = role;
    return made;
  }

  // Marks the pick's hits, and all of this stage's lines that touch them.
  pick(picked) {
    this.picked = picked;
    const isListed = ({ particle, track }) =>
      particle === picked?.particle && (particle >= 0 || (picked.track?.isFinal && track.id === picked.track.id));
    byId("failures").selectedIndex = this.failures.findIndex(isListed);
    if (!picked) {
      byId("picked").replaceChildren(HELP);
      return this.views.forEach((view) => view.select(null));
    }
    const hits = this.picker.hitsOf(picked);
    const touches = (layer) => (line) => lineHits(layer, line).some((hit) => hits.has(hit));
    const lines = this.event.scenes[this.at].layers.map((layer) => this.segmentsOf(layer, touches(layer)));
    for (const view of this.views) view.select({ hits, lines });
    byId("picked").replaceChildren(...this.picker.describe(picked, this.at));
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
